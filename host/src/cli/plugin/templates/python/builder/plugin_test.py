from millrace_guest import Message
from plugin import Order


def test_adds_up_the_lines():
    order = Order("A1")
    order.accept(Message({"count": 2}))
    order.accept(Message({"count": 4}))
    assert order.build() == {"items": 6, "order": "A1"}
