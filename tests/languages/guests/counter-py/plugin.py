"""The builder `counter`, in Python."""

from millrace_guest import Builder, Message, builder


@builder
class Counter(Builder):
    parts = 0

    def accept(self, part: Message) -> None:
        self.parts += 1

    def build(self) -> str:
        return str(self.parts)
