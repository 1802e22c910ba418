"""Building and tokenising yes/no prompts about a meme, in a vision-language model's format."""

import re
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL.Image import Image
from torch import Tensor

from memefuse.features.base import Extractor, ModelError
from memefuse.features.model_kinds import require_kind, wrong_kind
from memefuse.features.pixels import limit_size
from memefuse.features.weights import from_pretrained

PROMPT = "The text of this meme is: {text}\n{question} Answer yes or no."
TILING = ("do_image_splitting", "do_pan_and_scan", "crop_to_patches")  # By the kind of processor.


class TokenisedQuestions(NamedTuple):
    """One meme's tokenised questions, which share the picture and the text as a prefix."""

    first: dict[str, Tensor]  # The model's inputs for the first question.
    endings: list[list[int]]  # Each question's tokens after the shared prefix.


class Questions:
    def __init__(
        self, extractor: Extractor, questions: Sequence[str], max_tokens: int, largest_side: int
    ) -> None:
        from transformers import AutoProcessor

        config = require_kind(extractor, "vlm-state")
        self._processor: Any = from_pretrained(AutoProcessor, extractor)
        self._image_token = str(getattr(self._processor, "image_token", None) or "")
        has_place = getattr(self._processor, "chat_template", None) or self._image_token
        if not (has_place and hasattr(self._processor, "tokenizer")):  # A plain captioner.
            raise wrong_kind(extractor, config, "vlm-state")
        for setting in TILING:
            if hasattr(self._processor.image_processor, setting):
                setattr(self._processor.image_processor, setting, False)
        self._tokenizer = self._processor.tokenizer
        self._questions, self._max_tokens, self._largest_side = questions, max_tokens, largest_side
        marks = [token for token in self._tokenizer.get_added_vocab() if token[:1] in "<["]
        self._marks = re.compile("|".join(map(re.escape, marks)) or "(?!)")
        self._lock = threading.Lock()  # A tokenizer is not thread-safe: calls change its state.
        self.notes: Counter[str] = Counter()
        yes, no = self._first_tokens("yes"), self._first_tokens("no")
        # The tokens that start each answer. A lone space starts both.
        self.yes, self.no = sorted(yes - no), sorted(no - yes)
        if not (self.yes and self.no):
            raise ModelError(f"the tokenizer of {extractor.model} cannot tell yes from no.")

    def tokenise(self, image: Image, text: str) -> TokenisedQuestions:
        image = limit_size(image, self._largest_side)
        with self._lock:
            text = self._as_plain_text(text)
            prompts = [self._prompt(text, question) for question in self._questions]
            start = self._tokenizer.bos_token
            first = self._processor(
                text=[prompts[0]],
                images=[[image]],
                add_special_tokens=not (start and prompts[0].startswith(start)),
                return_tensors="pt",
            )
            tokens = [self._tokens(prompt) for prompt in prompts]
        differ = [len(set(each)) > 1 for each in zip(*tokens, strict=False)]
        shared = [*differ[:-1], True].index(True)  # Each question keeps at least one token.
        endings = [own[shared:] for own in tokens]
        # A processor may add tokens of its own at the end, as PaliGemma's does.
        ids, count = first["input_ids"][0].tolist(), len(endings[0])
        added = next((n for n in range(4) if ids[: len(ids) - n][-count:] == endings[0]), None)
        if added is None:
            raise ModelError("the model's processor rewrites the question, so it cannot be asked.")
        return TokenisedQuestions(
            dict(first), [ending + ids[len(ids) - added :] for ending in endings]
        )

    def _as_plain_text(self, text: str) -> str:
        """Truncate the text, and break up special tokens such as <image> within it."""
        text = self._marks.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}", text)
        if len(tokens := self._tokens(text)) > self._max_tokens:
            self.notes[f"texts cut to {self._max_tokens} tokens"] += 1
            return str(self._tokenizer.decode(tokens[: self._max_tokens], skip_special_tokens=True))
        return text

    def _prompt(self, text: str, question: str) -> str:
        words = PROMPT.format(text=text, question=question)
        if not self._processor.chat_template:
            return f"{self._image_token}{words}\nAnswer:"
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": words}]}]
        return str(self._processor.apply_chat_template(chat, add_generation_prompt=True))

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids)

    def _first_tokens(self, word: str) -> set[int]:
        spellings = (space + each for each in (word, word.title()) for space in ("", " "))
        return {token for spelling in spellings for token in self._tokens(spelling)[:1]}
