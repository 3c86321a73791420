from millrace_guest import Builder, Message, Value, builder


@builder
class Order(Builder):
    items = 0

    def accept(self, part: Message) -> None:
        self.items += part.json()["count"]

    def build(self) -> Value:
        return {"items": self.items, "order": self.key}
