"""What every HTTP request passes first: the token check and the size limit."""

from __future__ import annotations

import asyncio
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shardfeed.errors import AccessError, AuthError
from shardfeed_services.coordinator.rest.problems import problem, problem_for
from shardfeed_services.runtime.security import role
from shardfeed_services.runtime.settings import Security

MAX_BODY_BYTES = 4 << 20
_BODY_SECONDS = 30
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class RequestGuard:
    """Closed by default: a path needs the token unless it is in `public`, and only the admin may do more than GET."""

    def __init__(self, app: ASGIApp, security: Security, public: Collection[str]) -> None:
        self._app = app
        self._security = security
        self._public = public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        body: list[Message] = []

        async def replay() -> Message:
            return body.pop() if body else await receive()

        refusal = self._unauthorized(scope) or await _read_body(scope, receive, body)
        await (refusal or self._app)(scope, replay, send_with_headers)

    def _unauthorized(self, scope: Scope) -> ASGIApp | None:
        reads = scope["method"] in ("GET", "HEAD")
        if reads and scope["path"] in self._public:
            return None
        caller = role(self._security, Headers(scope=scope).get("authorization"))
        if caller is None:
            return problem_for(AuthError("the token is missing or wrong; send the header Authorization: Bearer TOKEN"))
        if caller != "admin" and not reads:
            return problem_for(AccessError(f"{scope['method']} needs the admin token, but this token may only read"))
        return None


async def _read_body(scope: Scope, receive: Receive, into: list[Message]) -> ASGIApp | None:
    """Reads the whole body as one message, or gives a refusal."""
    if scope["method"] in ("GET", "HEAD"):
        into.append({"type": "http.request"})
        return None
    data, more = bytearray(), True
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while more and len(data) <= MAX_BODY_BYTES:
                message = await receive()
                data += message.get("body", b"")
                more = message.get("more_body", False)
    except TimeoutError:
        return problem(408, "LimitError", f"the request's body did not arrive within {_BODY_SECONDS} s")
    if len(data) > MAX_BODY_BYTES:
        return problem(413, "LimitError", f"the request is over the limit of {MAX_BODY_BYTES >> 20} MiB")
    into.append({"type": "http.request", "body": bytes(data)})
    return None
