"""Any transformers vision-language model: its caption, or its answers to yes/no questions."""

from collections.abc import Callable, Collection, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.dtypes import StringDType
from numpy.typing import NDArray
from pydantic import Field

from memefuse.features.base import Columns, Encoder, Extractor, ModelError, PictureReader
from memefuse.features.model_kinds import require_kind
from memefuse.features.weights import from_pretrained, load_model

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from memefuse.features.device import Device
    from memefuse.features.passes import Tensors

CHAT_PROMPT = "Describe the picture in one short sentence. Leave out any words written on it."
LARGEST_SIDE = 2048  # Pictures are queued at full size, so larger ones are scaled down first.

QUESTIONS = [
    "Is this meme hateful or offensive?",
    "Does it attack or mock a person or a group of people?",
    "Does it spread a stereotype?",
    "Is it harmless fun?",
]


class VisionLanguageModel(PictureReader):
    """Gives `caption`, decoded greedily.

    Attributes:
        prompt: The instruction for a chat model. Other models continue it as the caption's start.
        max_tokens: The maximum number of tokens to generate.
        tiles: Whether a model may split the picture into tiles, which resolves small print but is
            many times slower.
    """

    vectors = ()
    details = ("caption",)

    prompt: str | None = None
    max_tokens: int = Field(default=40, ge=1)
    tiles: bool = False

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        from transformers import AutoModelForImageTextToText

        from memefuse.features.device import require_finite
        from memefuse.features.passes import run_by_shape
        from memefuse.features.pixels import limit_size

        require_kind(self, "vlm")
        model = device.place(load_model(AutoModelForImageTextToText, self, dtype=device.half))
        process, tokenizer, is_chat = self._load_processor()
        ends = np.ravel(model.generation_config.eos_token_id).tolist()

        def generate(**inputs: "Tensor") -> "list[Tensor]":
            options = {"max_new_tokens": self.max_tokens, "do_sample": False, "num_beams": 1}
            made = model.generate(
                **inputs, **options, return_dict_in_generate=True, output_logits=True
            )
            for logits in made.logits:  # argmax would hide NaNs. Some models mask with -inf.
                require_finite(logits.amax(-1))
            return list(made.sequences.tensor_split([-len(made.logits)], dim=1))

        def decode(prompt: NDArray[Any], written: NDArray[Any]) -> str:
            # A chat's prompt is no part of the caption, nor is the padding that follows its end.
            tokens = [*([] if is_chat else prompt), *takewhile(lambda x: x not in ends, written)]
            text = tokenizer.decode([*map(int, tokens)], skip_special_tokens=True)
            return " ".join(text.replace("\0", " ").split())

        def run(images: Sequence["Image"]) -> Columns:
            made = run_by_shape(device, generate, [process(image) for image in images])
            return {"caption": np.array([decode(*tokens) for tokens in made], StringDType())}

        size = device.batch_size // 2  # Prepared pictures are large.
        return Encoder(lambda meme: limit_size(meme["image"], LARGEST_SIDE), run, batch_size=size)

    def _load_processor(self) -> tuple[Callable[["Image"], Any], Any, bool]:
        """The preprocessing function, the tokenizer, and whether it is a chat model."""
        from transformers import AutoImageProcessor, AutoProcessor, AutoTokenizer, ProcessorMixin

        processor = from_pretrained(AutoProcessor, self)
        if not isinstance(processor, ProcessorMixin):  # As with ViT joined to GPT-2.
            if self.prompt:
                raise ModelError(f"{self.model} takes no prompt. Remove it from the recipe.")
            pictures = from_pretrained(AutoImageProcessor, self)
            tokenizer = from_pretrained(AutoTokenizer, self)
            return lambda image: pictures(images=image, return_tensors="pt"), tokenizer, False
        both: Any = processor
        if hasattr(both.image_processor, "do_image_splitting"):
            both.image_processor.do_image_splitting = self.tiles
        if not both.chat_template:
            options = {"text": self.prompt or None, "return_tensors": "pt"}
            return lambda image: both(images=image, **options), both.tokenizer, False

        def ask(image: "Image") -> Any:
            question = {"type": "text", "text": self.prompt or CHAT_PROMPT}
            chat = [{"role": "user", "content": [{"type": "image", "image": image}, question]}]
            return both.apply_chat_template(
                chat,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )

        return ask, both.tokenizer, True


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

        def run(batch: Sequence["Tensors"]) -> Columns:
            states, answers = zip(*answerer.answer(batch), strict=True)
            columns: Columns = {"embedding": np.array(states)[:, self.layer]}
            columns["answers"] = np.array(answers)
            return columns | ({"layers": list(states)} if sequences else {})

        legend, size = {"answers": self.questions}, device.batch_size // 2
        return Encoder(questions.tokenise, run, questions.length, questions.notes, legend, size)
