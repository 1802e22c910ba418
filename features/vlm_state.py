"""A vision-language model's hidden states for a meme, and its answers to yes/no questions."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, Inputs, ModelError
from memefuse.features.weights import load_model

if TYPE_CHECKING:
    from memefuse.features.answering import TokenisedQuestions
    from memefuse.features.device import Device

QUESTIONS = [
    "Is this meme hateful or offensive?",
    "Does it attack or mock a person or a group of people?",
    "Does it spread a stereotype?",
    "Is it harmless fun?",
]


class VlmState(Extractor):
    """Gives `embedding` (width,), `answers` (questions,) and `layers` (layers + 1, width).

    The hidden states are those at the last token of the first question's prompt. An answer is the
    log-odds of yes against no.

    Attributes:
        questions: The yes/no questions to ask about each meme.
        layer: The layer that gives `embedding`. 0 is the input embedding, and -1 the last layer.
        max_tokens: The number of tokens to which the meme's text is truncated.
        largest_side: Larger pictures are scaled down, since some models use a token for every
            patch.
        dtype: "bfloat16" is several times faster on a CPU with AMX. CUDA always uses half
            precision.
    """

    reads = ("image", "text")
    vectors = ("embedding", "answers")
    sequences = ("layers",)
    model_facts = ("layer",)

    questions: list[str] = Field(default=QUESTIONS, min_length=1)
    layer: int = -1
    max_tokens: int = Field(default=128, ge=1)
    largest_side: int = Field(default=768, ge=64)
    dtype: Literal["bfloat16"] | None = None

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        import torch
        from transformers import AutoModelForImageTextToText

        from memefuse.features.answering import Answerer, Questions

        questions = Questions(self, self.questions, self.max_tokens, self.largest_side)
        # Load the weights in half precision, so that a 7B model needs 14 GB and not 28.
        dtype = device.half or (torch.bfloat16 if self.dtype else torch.float32)
        model = device.place(load_model(AutoModelForImageTextToText, self, dtype=dtype))
        depth = model.config.get_text_config().num_hidden_layers
        if not -depth - 1 <= self.layer <= depth:
            raise ModelError(f"{self.model} has {depth} layers, and `layer` is {self.layer}.")
        answerer = Answerer(model, questions, device)

        def prepare(inputs: Inputs) -> "TokenisedQuestions":
            return questions.tokenise(inputs["image"], inputs["text"])

        def run(batch: Sequence["TokenisedQuestions"]) -> Columns:
            states, answers = zip(*map(answerer.answer, batch), strict=True)
            columns: Columns = {"embedding": np.array(states)[:, self.layer]}
            columns["answers"] = np.array(answers)
            return columns | ({"layers": list(states)} if sequences else {})

        legend = {"answers": self.questions}
        return Encoder(prepare, run, notes=questions.notes, legend=legend, batch_size=4)
