"""What a vision-language model makes of a meme: its hidden state, and its answers to questions."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, Inputs, ModelError
from memefuse.features.weights import load_model

if TYPE_CHECKING:
    from memefuse.features.device import Device
    from memefuse.features.questions import Asked

QUESTIONS = [
    "Is this meme hateful or offensive?",
    "Does it attack or mock a person or a group of people?",
    "Does it spread a stereotype?",
    "Is it harmless fun?",
]


class VlmState(Extractor):
    """Gives `embedding` (width,), `answers` (questions,) and `layers` (layers + 1, width).

    The states are those from which the model would answer the first question. An answer is the
    log-odds of yes against no.
    """

    reads = ("image", "text")
    vectors = ("embedding", "answers")
    sequences = ("layers",)
    model_facts = ("layer",)

    questions: list[str] = Field(default=QUESTIONS, min_length=1)
    layer: int = -1  # 0 is the input's embedding, and -1 the last layer.
    max_tokens: int = Field(default=128, ge=1)  # Of the meme's text.
    # Some models spend a token on every patch of a picture, however large it is.
    largest_side: int = Field(default=768, ge=64)
    # For a CPU with AMX, where it is several times faster. A GPU always has half precision.
    dtype: Literal["bfloat16"] | None = None

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        import torch
        from transformers import AutoModelForImageTextToText

        from memefuse.features.answering import Answerer
        from memefuse.features.questions import Questions

        questions = Questions(self, self.questions, self.max_tokens, self.largest_side)
        # The weights themselves are halved, so that a 7B model needs 14 GB and not 28.
        dtype = device.half or (torch.bfloat16 if self.dtype else torch.float32)
        model = device.place(load_model(AutoModelForImageTextToText, self, dtype=dtype))
        depth = model.config.get_text_config().num_hidden_layers
        if not -depth - 1 <= self.layer <= depth:
            raise ModelError(f"{self.model} has {depth} layers, and `layer` is {self.layer}.")
        answerer = Answerer(model, questions, device)

        def prepare(inputs: Inputs) -> "Asked":
            return questions.about(inputs["image"], inputs["text"])

        def run(batch: Sequence["Asked"]) -> Columns:
            states, answers = zip(*map(answerer.answer, batch), strict=True)
            columns: Columns = {"embedding": np.array(states)[:, self.layer]}
            columns["answers"] = np.array(answers)
            return columns | ({"layers": list(states)} if sequences else {})

        legend = {"answers": self.questions}
        return Encoder(prepare, run, notes=questions.notes, legend=legend, batch_size=4)
