from millrace_guest import Message
from plugin import announce


def test_logs_the_product(capsys):
    announce(Message("tea"))
    assert capsys.readouterr().err == "INFO built tea\n"
