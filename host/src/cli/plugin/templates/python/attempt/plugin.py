from millrace_guest import Retry, attempt


@attempt
def connect(number: int) -> str:
    if number < 3:
        raise Retry("the service is not up yet")
    return "connected"
