"""Sends the requests of tests/languages/requests.rs."""

from datetime import date
from decimal import Decimal

from millrace_guest import Message, PluginError, http, stage


@stage
def send(message: Message) -> str:
    match message.text().split(" "):
        case ["post", url, size]:
            try:
                response = http.post(url, body="x" * int(size), headers={"X-Sent": "yes"})
            except PluginError:
                return "caught"
            return f"{response.status} {response.headers['content-length']} {response.text()}"
        case ["check", url]:
            order = {"total": Decimal("1.50"), "due": date(2030, 1, 2)}
            return http.put(url, params={"to": "a&b"}, json=order).check().text()
        case ["hurry", url]:
            return http.get(url, timeout=0.05).text()
        case words:
            raise ValueError(words)
