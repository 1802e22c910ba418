"""How a request fails: what its client is told, and what the log may hold."""

import logging
import traceback
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)


class Cause(BaseModel):
    message: str = Field(description="What is wrong, and the way out.")
    type: Literal["invalid_request_error", "server_error"]
    param: None = None
    code: None = None


class Failure(BaseModel):
    """The answer to any request that fails. It has OpenAI's shape, so their clients show it."""

    error: Cause


class Refusal(HTTPException):
    """Raised with a status and a message, which becomes a `Failure`."""


def as_response(refusal: HTTPException) -> Response:
    is_ours = refusal.status_code >= 500
    cause = Cause(
        message=refusal.detail.encode(errors="replace").decode(),  # It may quote half an emoji.
        type="server_error" if is_ours else "invalid_request_error",
    )
    body = Failure(error=cause).model_dump_json()
    return Response(body, refusal.status_code, refusal.headers, "application/json")


def invalid(errors: Sequence[Mapping[str, Any]], expected: str) -> Refusal:
    """A refusal for pydantic's errors, which names the first one's place and not its value."""
    # A union's branches are named in angle brackets, and are no part of the request.
    place = ".".join(str(part)[:80] for part in errors[0]["loc"] if not str(part).startswith("<"))
    return Refusal(400, f"{place}: {errors[0]['msg']}. {expected}")


def report_fault(error: Exception) -> None:
    """Log where an error arose. A library's own message may quote a meme, and so is left out."""
    is_own = isinstance(error, InputError | MemoryError)
    log.error("a request failed with %s%s", type(error).__name__, f": {error}" * is_own)
    for frame in () if is_own else traceback.extract_tb(error.__traceback__):
        log.info("  in %s, %s, line %s", frame.name, frame.filename, frame.lineno)
