"""The shape of OpenAI's moderation endpoint, which has more categories than a run scores.

Its types allow no null for most of them, and typed clients fail on one. So a category that is not
scored has no input types, which is OpenAI's own sign of that, and a score that is no probability.
"""

import asyncio
import base64
from secrets import token_hex
from typing import Annotated, Literal

from pydantic import BaseModel, Discriminator, Field, Tag

from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.decisions import HATEFUL
from memefuse.pipeline.data.labels import fold_label, meaning
from memefuse.pipeline.evaluation.outcome import harmless_classes
from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.serving.metrics import FLAGGED, HARMLESS, outcome_of
from memefuse.pipeline.serving.refusals import Refusal
from memefuse.pipeline.serving.schemas import Closed, WithCopies
from memefuse.pipeline.serving.scorer import LARGEST_BATCH, Answer, Scorer

HATE = "hate"
NULLABLE = ("illicit", "illicit/violent")  # Their flags are, and so they are null.
CATEGORIES = (
    *(HATE, "hate/threatening", "harassment", "harassment/threatening", *NULLABLE),
    *("self-harm", "self-harm/instructions", "self-harm/intent"),
    *("sexual", "sexual/minors", "violence", "violence/graphic"),
)
NOT_SCORED = -1.0


class TextPart(BaseModel):
    type: Literal["text"]
    text: str = Field(description="The text that the picture was posted with.")


class ImageUrl(BaseModel):
    url: str = Field(description="A data URL in base 64. No other kind is fetched.")


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: ImageUrl


def _kind_of(given: object) -> str:
    if not isinstance(given, list):
        return "<text>"
    return "<texts>" if given and isinstance(given[0], str) else "<parts>"


Part = Annotated[TextPart | ImagePart, Field(discriminator="type")]
_SOME = Field(min_length=1, max_length=LARGEST_BATCH)


class ModerationRequest(BaseModel):
    input: Annotated[
        Annotated[str, Tag("<text>")]
        | Annotated[list[str], _SOME, Tag("<texts>")]
        | Annotated[list[Part], _SOME, Tag("<parts>")],
        Discriminator(_kind_of),
        Field(description="A text; texts, which get a result each; or the parts of one post."),
    ]
    model: str | None = Field(None, description="It is ignored, since a server has one model.")


class Moderation(WithCopies):
    """The result for one text or post. Of several pictures, it is that of the worst."""

    flagged: bool = Field(description="Whether the run flags it, or it is `unread`.")
    categories: dict[str, bool | None] = Field(
        description="Whether each is flagged. It says nothing of one that is not scored."
    )
    category_scores: dict[str, float] = Field(
        description="The probability of `hate`, or of the other question that the run answers, "
        "under that question's name. Every other category has -1, for not scored."
    )
    category_applied_input_types: dict[str, list[Literal["text"]]] = Field(
        description="Empty for a category that is not scored. OpenAI's types allow only `text` for "
        "`hate`, so see `reads`."
    )
    reads: list[Literal["image", "text"]] = Field(description="What the score depends on.")
    unread: str | None = Field(None, description="Why some of it could not be read, if so.")


class Moderations(Closed):
    id: str = Field(description="A random one.")
    model: str = Field(description="The name of the run's folder.")
    results: list[Moderation]


async def moderate(scorer: Scorer, request: ModerationRequest) -> Moderations:
    model, category = scorer.model, _category_of(scorer.model)
    posts = _memes_of(scorer, request.input)
    answers = await asyncio.gather(*(asyncio.gather(*map(scorer.score, own)) for own in posts))
    results = [_result(model, category, own) for own in answers]
    return Moderations(id=f"modr-{token_hex(16)}", model=model.folder.name, results=results)


def _category_of(model: Model) -> str:
    """The category that the model scores. A policy, or a label such as `joy`, is not hate."""
    if model.is_ranking or not any(harmless_classes(model.classes)):
        why = "a rank is none" if model.is_ranking else "none of this run's classes is harmless"
        raise Refusal(
            400,
            f"this endpoint gives a probability of harm, and {why}. Use /score, or serve a run "
            "that was trained on hateful and harmless memes.",
        )
    question = model.question
    is_hate = question == HATEFUL or meaning(fold_label(question.name)) == 1
    return HATE if is_hate or len(model.classes) > 2 else question.name


def _memes_of(scorer: Scorer, given: str | list[str] | list[Part]) -> list[list[Meme]]:
    """The memes of each result: a post's text goes with each of its pictures."""
    items = [given] if isinstance(given, str) else given
    if texts := [item for item in items if isinstance(item, str)]:
        return [[scorer.meme_of(None, text)] for text in texts]
    post = "\n".join(item.text for item in items if isinstance(item, TextPart))
    pictures = [
        _decode(item.image_url.url, f"input.{at}.image_url.url")
        for at, item in enumerate(items)
        if isinstance(item, ImagePart)
    ]
    return [[scorer.meme_of(picture, post) for picture in pictures] or [scorer.meme_of(None, post)]]


def _decode(url: str, place: str) -> bytes:
    header, _, data = url.partition(",")
    if not (header[:5].lower() == "data:" and header[-7:].lower() == ";base64"):
        raise Refusal(
            400,
            f"{place}: the server fetches no address and opens no path. Send the picture itself, "
            "as data:image/jpeg;base64,...",
        )
    try:
        return base64.b64decode("".join(data.splitlines()), validate=True)
    except ValueError as error:
        raise Refusal(400, f"{place}: this is not base 64 ({error}).") from None


def _result(model: Model, category: str, answers: list[Answer]) -> Moderation:
    harmless, scores = harmless_classes(model.classes), []
    for number, (prediction, _) in enumerate(answers, 1):
        if not prediction.probabilities:
            which = f"picture {number}" if len(answers) > 1 else "the meme"
            raise Refusal(400, f"{which} cannot be scored: {prediction.error}.")
        shares = zip(prediction.probabilities.values(), harmless, strict=True)
        scores.append(min(1.0, sum(share for share, is_harmless in shares if not is_harmless)))
    outcomes = {outcome_of(prediction, model.classes) for prediction, _ in answers}
    flags = {name: None if name in NULLABLE else False for name in CATEGORIES}
    result = {
        # This shape cannot withhold a verdict, and what was not read must not pass as harmless.
        "flagged": outcomes != {HARMLESS},
        "categories": flags | {category: FLAGGED in outcomes},
        "category_scores": dict.fromkeys(CATEGORIES, NOT_SCORED) | {category: max(scores)},
        "category_applied_input_types": {name: [] for name in CATEGORIES} | {category: ["text"]},
        "reads": model.reads,
    }
    if unread := next(filter(None, (prediction.unread for prediction, _ in answers)), None):
        result["unread"] = unread
    if each := [copies for _, own in answers for copies in own.values()]:
        found = [copy for copies in each for copy in copies or ()]
        result["copy_of"] = found if found or None not in each else None
    return Moderation.model_validate(result)
