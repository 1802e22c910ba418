"""The shapes of `/score`'s form and answers, as the OpenAPI description gives them.

An answer is a line of `predict --json`, so its keys are described once, in `Prediction`.
"""

from collections.abc import Collection
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, StrictBytes, create_model

from memefuse.pipeline.docstrings import entries_of
from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.prediction import Explanation, Prediction
from memefuse.pipeline.predicting.rank import Ranked
from memefuse.pipeline.predicting.rows import SELDOM


class Closed(BaseModel):
    """It has no other keys, so that a misspelt one is refused and not ignored."""

    model_config = ConfigDict(extra="forbid")


class Query(Closed):
    explain: bool = Field(default=False, description="Also explain the score, which takes longer.")


class Form(Closed):
    """A meme, as a form."""

    image: StrictBytes | None = Field(default=None, description="The picture, as a file.")
    post: str | None = Field(
        default=None,
        description="The text that it was posted with. It is read beside the picture's words.",
    )
    text: str | None = Field(
        default=None,
        description="A transcript of the words on the picture, which OCR then does not read.",
    )


class Copy(Closed):
    """A known meme that the upload is a copy of."""

    id: str = Field(description="Its id among the known memes.")
    label: int | None = Field(description="Its label, in which 1 of two classes is hateful.")
    label_name: str | None = Field(description="The name of that label.")
    similarity: float = Field(description="The correlation of the two pictures, up to 1.")


class WithCopies(Closed):
    copy_of: list[Copy] | None = Field(
        None,
        description="Only with `--known`: the known memes that it copies, one for each label. "
        "It is null if the search could not be made.",
    )


def answer_schema(model: Model) -> type[BaseModel]:
    """The keys of this model's answers."""
    explained = _fields(Explanation, optional=get_type_hints(Explanation))
    scored = _fields(Prediction, optional=[*SELDOM, "tasks"])
    if model.is_ranking:
        seldom = {name: scored[name] for name in SELDOM}
        fields = seldom | _fields(Ranked, optional=SELDOM) | {"words": explained["words"]}
    else:
        fields = scored | explained
        del fields["explanation"]
        fields["image"] = None, Field(description="Always null, since the picture is not kept.")
    fields["id"] = str, Field(description='Always "upload".')
    fields["error"] = None, Field(description="Always null. A meme that fails gets a 422.")
    summary = "A meme's score. The keys of its explanation come only with `explain`."
    return create_model("Score", __base__=WithCopies, __doc__=summary, **fields)


def _fields(kind: type, optional: Collection[str] = ()) -> dict[str, Any]:
    about = {name: text.replace("None", "null") for name, text in entries_of(kind).items()}
    return {
        name: (hint, Field(None if name in optional else ..., description=about[name]))
        for name, hint in get_type_hints(kind).items()
    }
