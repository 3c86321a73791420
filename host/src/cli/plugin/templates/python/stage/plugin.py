from millrace_guest import Message, stage


@stage
def shout(message: Message) -> str:
    return message.text().upper()
