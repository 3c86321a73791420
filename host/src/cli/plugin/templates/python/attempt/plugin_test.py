import pytest
from millrace_guest import Retry
from plugin import connect


def test_works_at_the_third_attempt():
    with pytest.raises(Retry):
        connect(2)
    assert connect(3) == "connected"
