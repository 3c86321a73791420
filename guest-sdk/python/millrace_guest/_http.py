"""Has `http` send through the host, in a component whose plugin imports it."""

from componentize_py_types import Err
from wit_world.imports import http as host

from . import _wire, http


def _send(request: http.Request) -> http.Response:
    # The bindings trap on what is not text, where `str.encode` raises.
    for text in (request.method, request.url, *request.headers, *request.headers.values()):
        str.encode(text)
    headers, timeout = list(request.headers.items()), _wire.millis(request.timeout)
    try:
        got = host.send(host.Request(request.method, request.url, headers, request.body, timeout))
    except Err as error:
        raise _wire.error_of(error.value) from None
    joined: dict[str, str] = {}
    for name, value in got.headers:
        joined[name] = f"{joined[name]}, {value}" if name in joined else value
    return http.Response(got.status, got.body, joined)


http.send = _send
