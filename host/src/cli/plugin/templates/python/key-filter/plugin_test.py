from plugin import is_urgent


def test_chooses_by_the_first_letter():
    assert is_urgent("A1")
    assert not is_urgent("B7")
