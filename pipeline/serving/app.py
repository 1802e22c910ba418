"""The server's routes, and their OpenAPI description."""

import logging
from importlib.metadata import version
from typing import Annotated, Any, Literal

import fastapi
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from prometheus_client import generate_latest
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.rows import json_record
from memefuse.pipeline.report.html import render
from memefuse.pipeline.serving.guard import LARGEST_BODY, STATUSES, Guard
from memefuse.pipeline.serving.metrics import Metrics
from memefuse.pipeline.serving.moderations import ModerationRequest, Moderations, moderate
from memefuse.pipeline.serving.refusals import Failure, Refusal, as_response, invalid
from memefuse.pipeline.serving.schemas import Closed, Form, Query, answer_schema
from memefuse.pipeline.serving.scorer import Scorer
from memefuse.pipeline.serving.watching import WatchedMemes

FORM = "multipart/form-data"
FORM_FIELDS = "A form has the file `image`, and may have `post` and `text`."
EXPECTED = {
    "query": "The address takes only `explain`. A text goes in a form.",
    "body": 'Send {"input": ...} as application/json. See /docs.',
}
MOST_PARTS = 8
SCHEMA = "#/components/schemas/{model}"

logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes a faulty body.


class Health(Closed):
    status: Literal["ready"]


def make_app(model: Model, known: WatchedMemes | None, token: str) -> FastAPI:
    metrics = Metrics(model, known)
    scorer = Scorer(model, known, metrics)
    app = FastAPI(
        title="memefuse",
        version=version("memefuse"),
        description="It scores memes, and keeps none. Use a score to order posts for review.",
        docs_url=None,  # FastAPI's pages load their scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _refuse, RequestValidationError: _refuse},
    )
    app.add_middleware(Guard, token=token, metrics=metrics)
    guarded: dict[str, Any] = {"security": [{"token": []}]} if token else {}
    picture = {"schema": {"type": "string", "format": "binary"}}
    bodies = {"application/octet-stream": picture, FORM: {"schema": Form.model_json_schema()}}
    faulty = {400: "The request is malformed, or lacks what the model reads."}

    @app.post(
        "/score",
        response_model=answer_schema(model),
        responses=_failures(
            faulty | STATUSES | {422: "The meme cannot be scored, and this is why."}
        ),
        openapi_extra={"requestBody": {"required": True, "content": bodies}, **guarded},
    )
    async def score(request: Request, query: Annotated[Query, fastapi.Query()]) -> Response:
        """Score one meme. The body is a form, or else the picture's bytes."""
        kind = request.headers.get("content-type", "").lower()
        if kind.startswith("application/json"):
            raise Refusal(400, f"send a picture's bytes or {FORM}, and not JSON. {FORM_FIELDS}")
        form = (
            await _read_form(request) if kind.startswith(FORM) else Form(image=await request.body())
        )
        meme = scorer.meme_of(form.image, form.post, form.text)
        prediction, copies = await scorer.score(meme, query.explain)
        if prediction.error is not None:
            raise Refusal(422, f"the meme cannot be scored: {prediction.error}.")
        return JSONResponse(json_record(model, prediction) | copies)

    @app.post(
        "/v1/moderations",
        response_model_exclude_unset=True,
        responses=_failures({"4XX": "Another fault of the request."} | STATUSES)
        | _failures({400: "The request is malformed, or it cannot be given a probability."}),
        openapi_extra=guarded,
    )
    async def moderations(request: ModerationRequest) -> Moderations:
        """Score a post, in the shape of OpenAI's moderation endpoint. It needs a trained run."""
        return await moderate(scorer, request)

    @app.get("/health", responses=_failures({403: STATUSES[403]}))
    async def health() -> Health:
        """The server listens only once its models are warm, so an answer means it is ready."""
        return Health(status="ready")

    @app.get(
        "/metrics",
        name="metrics",
        response_class=PlainTextResponse,
        responses=_failures({status: STATUSES[status] for status in (401, 403)}),
        openapi_extra=guarded,
    )
    async def read_metrics() -> Response:
        """Latencies, failures, the share flagged and the drift, in Prometheus's text form."""
        return Response(generate_latest(metrics.registry), media_type="text/plain; version=0.0.4")

    description = app.openapi()
    failure = Failure.model_json_schema(ref_template=SCHEMA)
    description["components"]["schemas"] |= {**failure.pop("$defs"), "Failure": failure}
    if token:
        schemes = {"token": {"type": "http", "scheme": "bearer"}}
        description["components"]["securitySchemes"] = schemes
    app.openapi = lambda: description  # type: ignore[method-assign]
    page = render("api.html", {"title": "memefuse's HTTP API", "api": description})

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(page)

    return app


def _failures(descriptions: dict[Any, str]) -> dict[int | str, dict[str, Any]]:
    # Stated in full, since FastAPI would give a failure its route's content type.
    content = {"application/json": {"schema": {"$ref": SCHEMA.format(model="Failure")}}}
    return {key: {"description": text, "content": content} for key, text in descriptions.items()}


async def _refuse(_: Request, error: HTTPException | RequestValidationError) -> Response:
    if isinstance(error, RequestValidationError):
        error = invalid(error.errors(), EXPECTED[error.errors()[0]["loc"][0]])
    return as_response(error)


class _InMemoryParser(MultiPartParser):
    spool_max_size = 0  # No limit. By default, a file of over 1 MB goes to the disk.
    is_whole = False  # Of a form that is cut short, it would drop the last part and say nothing.

    def on_end(self) -> None:
        self.is_whole = True


async def _read_form(request: Request) -> Form:
    parser = _InMemoryParser(
        request.headers,
        request.stream(),
        max_files=MOST_PARTS,
        max_fields=MOST_PARTS,
        max_part_size=LARGEST_BODY,
    )
    try:
        parts = await parser.parse()
    except MultiPartException as error:
        raise Refusal(400, f"the form cannot be read. {error.message}") from None
    given = {name: own if isinstance(own, str) else await own.read() for name, own in parts.items()}
    await parts.close()
    if not (parser.is_whole and 0 < len(given) == len(parts.multi_items())):
        raise Refusal(400, f"the form is empty or cut short, or repeats a field. {FORM_FIELDS}")
    try:
        return Form.model_validate(given)
    except ValidationError as error:
        raise invalid(error.errors(), FORM_FIELDS) from None
