from millrace_guest import BuildState
from plugin import is_full


def test_is_ready_at_three_parts():
    assert not is_full(BuildState(counts={"part": 2}))
    assert is_full(BuildState(counts={"part": 3}))
