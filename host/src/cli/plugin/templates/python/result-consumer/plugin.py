from millrace_guest import Message, log, result_consumer


@result_consumer
def announce(product: Message) -> None:
    log.info(f"built {product.text()}")
