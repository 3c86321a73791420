"""Requests to the hosts in `allow.http`. A plugin that imports this module needs that to load.

    from millrace_guest import http

    rate = http.get("https://rates.example.com/v1", params={"to": "EUR"}).check().json()

A request that gets no answer raises `Unavailable` if no connection was made, `Retry` if the
exchange broke off or timed out, and `Failed` if it is denied. No redirect is followed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict, Unpack
from urllib.parse import urlencode, urlsplit

from .errors import Failed, Retry, Unavailable
from .messages import Value, encode, parse_json, to_json

_SHOWN_BYTES = 200
_UNAVAILABLE = {301, 307, 308, 401, 403, 407, 429, 502, 503, 504}
_RETRY = {404, 408, 409, 423, 425}


@dataclass
class Request:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes
    timeout: float | None


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    """Names are in lower case. The values of one that repeats are joined by commas."""

    def text(self) -> str:
        return self.body.decode()

    def json(self, *, decimal: bool = False) -> Any:
        return parse_json(self.body, decimal=decimal)

    def check(self) -> Self:
        """Raises the error that fits any status but 2xx, much as the host's own HTTP calls do."""
        if 200 <= self.status < 300:
            return self
        shown = self.body[:_SHOWN_BYTES].decode(errors="replace")
        text = f"the server answered {self.status}" + (f": {shown}" if shown else "")
        wait = self.headers.get("retry-after", "")
        after = float(wait) if wait.isdecimal() else None
        if self.status in _UNAVAILABLE:
            raise Unavailable(text, after=after)
        if self.status in _RETRY or not 300 <= self.status < 500:
            raise Retry(text, after=after)
        raise Failed(text)


class Options(TypedDict, total=False):
    params: Mapping[str, Any]
    """Added to the URL's query."""
    headers: Mapping[str, str]
    body: Value
    json: Any
    form: Mapping[str, Any]
    timeout: float
    """In seconds, for the whole exchange. By default, four fifths of `limits.time`."""


def _no_host(request: Request) -> Response:
    raise RuntimeError("only a running plugin can send a request; in a test, replace `http.send`")


send: Callable[[Request], Response] = _no_host
"""Makes the exchange. A running plugin's goes to the host, and a test can put its own here."""


def request(method: str, url: str, **options: Unpack[Options]) -> Response:
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(sorted(Options.__optional_keys__))
        raise TypeError(f"a request has no option `{unknown.pop()}`; it has {known}")
    if len(options.keys() & {"body", "json", "form"}) > 1:
        raise TypeError("a request takes only one of `body`, `json` and `form`")
    if params := options.get("params"):
        parts = urlsplit(url)
        query = filter(None, [parts.query, urlencode(params, doseq=True)])
        url = parts._replace(query="&".join(query)).geturl()
    headers = {name.lower(): value for name, value in options.get("headers", {}).items()}
    if "json" in options:
        body = to_json(options["json"]).encode()
        headers.setdefault("content-type", "application/json")
    elif "form" in options:
        body = urlencode(options["form"], doseq=True).encode()
        headers.setdefault("content-type", "application/x-www-form-urlencoded")
    else:
        body = encode(options.get("body", b""))
    return send(Request(method.upper(), url, headers, body, options.get("timeout")))


def get(url: str, **options: Unpack[Options]) -> Response:
    return request("GET", url, **options)


def post(url: str, **options: Unpack[Options]) -> Response:
    return request("POST", url, **options)


def put(url: str, **options: Unpack[Options]) -> Response:
    return request("PUT", url, **options)


def patch(url: str, **options: Unpack[Options]) -> Response:
    return request("PATCH", url, **options)


def delete(url: str, **options: Unpack[Options]) -> Response:
    return request("DELETE", url, **options)
