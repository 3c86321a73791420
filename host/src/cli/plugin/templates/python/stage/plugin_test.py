from millrace_guest import Message
from plugin import shout


def test_upper_cases():
    assert shout(Message("tea")) == "TEA"
