from millrace_guest import Scrap
from plugin import alert


def test_logs_the_reason(capsys):
    alert(Scrap(key="B7", reason="late"))
    assert capsys.readouterr().err == "WARN B7 was late\n"
