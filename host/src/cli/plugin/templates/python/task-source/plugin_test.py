from plugin import tables


def test_goes_on_from_the_cursor():
    assert [task.value for task in tables("2", 10)] == ["lay table 3"]
