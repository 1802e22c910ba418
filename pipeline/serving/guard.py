"""Admitting requests: who may call, how much they may send, and how many may wait."""

import asyncio
import os
import re
import time
from secrets import compare_digest

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memefuse.pipeline.serving.metrics import Metrics
from memefuse.pipeline.serving.refusals import Refusal, as_response, report_fault

MB = 2**20
LARGEST_BODY = 32 * MB  # In base 64, a picture of 24 MB.
MOST_OPEN = 64  # Requests that are being read, are waiting or are being scored.
UPLOAD_SECONDS = 30
RETRY_SECONDS = 5
HUNG_UP = 499  # As nginx counts it. No client sees it.
# These tell nothing of a meme or of the run, and a health check or a browser has no token to give.
PUBLIC = ("/health", "/docs", "/openapi.json")
LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)

STATUSES = {
    401: "The server has a token, and the request lacks it.",
    403: "A web page made the request, or it names another host and the server has no token.",
    408: f"The body took over {UPLOAD_SECONDS} seconds to arrive.",
    413: f"The body has over {LARGEST_BODY // MB} MB, or a text is too long.",
    429: f"{MOST_OPEN} requests are open already. `Retry-After` says when to try again.",
    500: "A model failed on this meme.",
}


class Guard:
    """ASGI middleware that refuses what it can before the body is read, and counts every answer."""

    def __init__(self, app: ASGIApp, token: str, metrics: Metrics) -> None:
        self._app, self._token, self._metrics = app, os.fsencode(token), metrics
        self._open = set[Request]()
        metrics.open_requests.set_function(self._open.__len__)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, start, status = Request(scope, receive), time.perf_counter(), HUNG_UP

        async def answer(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            self._open.discard(request)  # Before its client can send the next.
            await send(message)

        try:
            self._check_caller(request)
            if request.method == "POST":
                await self._run(request, await self._admit(request), answer)
            else:
                await self._app(scope, receive, answer)
        except Refusal as refusal:
            await as_response(refusal)(scope, receive, answer)
        except ClientDisconnect:
            pass
        except Exception as error:
            report_fault(error)
            fault = Refusal(500, "the server failed on this request. Its log says where.")
            await as_response(fault)(scope, receive, answer)
        finally:
            self._open.discard(request)
            self._metrics.count_request(scope["path"], status, time.perf_counter() - start)

    def _check_caller(self, request: Request) -> None:
        headers = request.headers
        if "origin" in headers or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Refusal(403, "a web page may not call this server. Call it from your backend.")
        # A page whose own name resolves to this machine is of the same origin, and sends none.
        if not (self._token or LOOPBACK.fullmatch(headers.get("host", "localhost"))):
            raise Refusal(
                403,
                "with no token, the server answers only to localhost and the loopback addresses. "
                "Use one of those, or start it with MEMEFUSE_TOKEN set.",
            )
        scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
        has_token = scheme.lower() == b"bearer" and compare_digest(given.strip(), self._token)
        if self._token and not has_token and request.scope["path"] not in PUBLIC:
            message = "send the server's token, as `Authorization: Bearer TOKEN`."
            raise Refusal(401, message, {"WWW-Authenticate": "Bearer"})

    async def _admit(self, request: Request) -> bytes:
        """Give the request a place among the open ones, and read its body."""
        too_large = f"the body has over {LARGEST_BODY // MB} MB. Send a smaller picture."
        if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
            raise Refusal(413, too_large)
        if len(self._open) >= MOST_OPEN:
            message = f"{MOST_OPEN} requests are open already. Try again later."
            raise Refusal(429, message, {"Retry-After": str(RETRY_SECONDS)})
        self._open.add(request)
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for piece in request.stream():
                    body += piece
                    if len(body) > LARGEST_BODY:  # It came in chunks, with no length.
                        raise Refusal(413, too_large)
        except TimeoutError:
            message = f"the body took over {UPLOAD_SECONDS} seconds to arrive."
            raise Refusal(408, message, {"Connection": "close"}) from None
        return bytes(body)

    async def _run(self, request: Request, body: bytes, send: Send) -> None:
        """Run the request's route, and cancel it if the client hangs up before its answer."""

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        route = asyncio.ensure_future(self._app(request.scope, replay, send))
        closed = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([route, closed], return_when=asyncio.FIRST_COMPLETED)
            is_answered = request not in self._open  # That closes the request too.
            if route.done() or is_answered:
                await route
        finally:
            route.cancel()
            closed.cancel()
