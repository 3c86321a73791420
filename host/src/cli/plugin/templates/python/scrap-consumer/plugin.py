from millrace_guest import Scrap, log, scrap_consumer


@scrap_consumer
def alert(scrap: Scrap) -> None:
    log.warn(f"{scrap.key} was {scrap.reason}")
