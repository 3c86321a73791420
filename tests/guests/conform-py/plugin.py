"""Every role and hook, as tests/languages/conformance.rs expects them."""

from datetime import UTC, date, datetime
from decimal import Decimal
from random import gauss, random

import millrace_guest as mr


def explode():
    return [][0]


class Configured:
    def __init__(self, settings):
        if "greeting" not in settings.config:
            raise mr.Failed("`greeting` is missing")
        self.greeting = settings.config["greeting"]
        self.settings = settings


@mr.stage
class Stage(Configured):
    held = 0

    def process(self, message):
        match message.value:
            case b"drop":
                pass
            case b"twice":
                yield from ["1", "2"]
            case b"route":
                yield mr.Output("routed", key="", label="new", properties={"q": "é"}, to="other")
            case b"describe":
                about = [message.key, message.label, message.id, message.time]
                yield "|".join(map(str, [*about, message.properties["p"]]))
            case b"settings":
                yield f"{self.greeting}|{self.settings.node}|{self.settings.needs['login']}"
            case b"json":
                yield {"key": message.key}
            case b"fail":
                yield "lost"
                raise mr.Failed("told to fail")
            case b"retry":
                raise mr.Retry("told to retry", after=0.25)
            case b"unavailable":
                raise mr.Unavailable("told to wait")
            case b"bug":
                explode()
            case b"log":
                mr.log.warn("noted")
                print("printed")
            case b"values":
                yield {"total": Decimal("12.50"), "due": date(2030, 1, 2)}
                yield from [Decimal("1E+2"), datetime(2030, 1, 2, 3, 4, tzinfo=UTC)]
                yield mr.Message(" [0.10] ").json(decimal=True)
                yield from ["bücher.example".encode("idna"), b"\x82\x9c".decode("cp437")]
                yield b"\x93\xfa".decode("shift_jis")
                yield datetime.strptime("2 Jan 2030", "%d %b %Y").date()
            case b"hold":
                self.held += 1
            case value:
                yield value

    def finish(self):
        for number in range(self.held, 0, -1):
            yield f"held {number}"


@mr.builder
class Join(mr.Builder):
    text = ""

    @classmethod
    def configure(cls, settings):
        settings.batch = 100
        return Configured(settings).greeting

    def accept(self, part):
        match part.text():
            case "refuse":
                raise mr.Refuse("told to refuse")
            case "fail":
                raise mr.Failed("told to fail")
            case "bug":
                explode()
            case "draw":
                self.text += f"{random()} {gauss()}"
            case "ready":
                self.ready = True
            case "deadline":
                self.deadline = part.time + 5
            case text:
                self.text += text

    def accept_static(self, part):
        self.text += f"[{part.text()}]"

    def create(self, event):
        self.text += "[created]"

    def add_properties(self, event):
        self.text += f"[{event.properties['p']}]"

    def build(self):
        if self.text == "spoil":
            raise mr.Failed("told to spoil")
        return f"{self.config} {self.key}={self.text}"

    def on_timeout(self, now):
        if self.text == "spoil":
            raise mr.Failed("told to spoil")
        return {"finish": "finish", "extend": now + 10}.get(self.text, "expire")

    def save(self):
        return self.text.encode()

    def load(self, state):
        self.text = state.decode()


@mr.ready_predicate
def is_ready(build):
    if build.properties.get("p") == "fail":
        raise mr.Failed(f"told to fail {build.key}")
    if build.count("a") == 1:
        return build.product() == b"yes"
    return build.count("a") == 2 and (build.created, build.updated, build.deadline) == (1, 2, 3)


@mr.key_filter
def matches(key):
    if key == "bad":
        raise mr.Failed("told to fail")
    return key.startswith("é")


@mr.result_consumer
def consume(product):
    if product.text() != "ok":
        raise mr.Retry(f"{product.key}={product.text()}")


@mr.scrap_consumer
def consume_scrap(scrap):
    if not scrap.attempts:
        raise mr.Failed(f"{scrap.node}|{scrap.key}|{scrap.reason}|{scrap.error}")
    return "cancel" if scrap.attempts >= 2 else None


@mr.task_source
def fetch(cursor, limit):
    if cursor == "down":
        raise mr.Unavailable("told to wait")
    for n in range(int(cursor or 0) + 1, 6):
        yield mr.Task(f"task {n}", cursor=str(n), key=f"k{n}", label="job", properties={"p": "v"})


@mr.attempt
class Attempt(Configured):
    def attempt(self, number):
        if number == 1:
            raise OSError("not yet")
        if number == 2:
            raise mr.Failed("never")
        return self.greeting
