"""Any sentence-transformers text model, with its own pooling, projection and prompt.

Its transformer loads as `text-encoder`'s does, since the library would fill absent weights with
random ones. The modules after the transformer are the library's own.
"""

import json
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from memefuse.features.base import Columns, Encoder, ModelError, TextReader
from memefuse.features.model_kinds import read_config, wrong_kind
from memefuse.features.text_encoder import TextEncoder, Tokenizer, count_positions
from memefuse.features.weights import from_pretrained, loading, unavailable

if TYPE_CHECKING:
    from torch import Tensor

    from memefuse.features.device import Device

MODULES_FILE = "modules.json"
AFTER_TRANSFORMER = ("Pooling", "Dense", "LayerNorm", "Dropout", "Normalize")


class SentenceEncoder(TextReader):
    """Gives `embedding` (width,), as `SentenceTransformer.encode` does.

    Attributes:
        max_tokens: The number of tokens to which a text is truncated. By default, the model's own.
        prompt: A prefix for each text, in place of the model's default prompt.
        prompt_name: The name of another of the model's own prompts. Not together with `prompt`.
    """

    model_facts = ("prompt", "prompt_name")

    max_tokens: int | None = Field(default=None, ge=3)
    prompt: str | None = None
    prompt_name: str | None = None

    def model_files(self, folder: Path) -> list[Path]:
        """Include the subfolders, which hold the pooling and the projection."""
        with loading(self):
            listing = folder / MODULES_FILE
            modules = json.loads(listing.read_bytes()) if listing.is_file() else []
            folders = {folder, *(folder / self._subfolder(module) for module in modules)}
        files = super().model_files
        return [path for each in sorted(folders) if each.is_dir() for path in files(each)]

    def require_libraries(self) -> None:
        if not find_spec("sentence_transformers"):
            raise ModelError(
                'the extractor "sentence-encoder" needs a library that is not installed. '
                "Run: pip install sentence-transformers"
            )

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        self.require_libraries()
        later_modules = device.place(self._load_later_modules())
        own = self._read("config_sentence_transformers.json") or {}
        prompt, reading = self._choose_prompt(own), self._read_transformer_settings()
        # The smallest valid limit, since the real one is known only once the model has loaded.
        encoder = TextEncoder(
            model=self.model, revision=self.revision, max_tokens=self.max_tokens or 3
        )
        model = device.place(encoder.load_network())
        limit = self.max_tokens or self._own_limit(reading, model)
        tokenizer = Tokenizer(self, limit)

        def with_prompt(text: str) -> str:
            return (prompt + text).lower() if reading.get("do_lower_case") else prompt + text

        prompt_length = tokenizer.prefix_length(with_prompt("")) if prompt else 0

        def forward(**tokens: "Tensor") -> "list[Tensor]":
            features = {
                "token_embeddings": model(**tokens).last_hidden_state.float(),
                "attention_mask": tokens["attention_mask"],
                "prompt_length": prompt_length,  # Some models leave it out of their pooling.
            }
            with device.precision(half=False):
                return [later_modules(features)["sentence_embedding"][:, : own.get("truncate_dim")]]

        def run(texts: Sequence[str]) -> Columns:
            return {"embedding": tokenizer.run(device, forward, texts)[0]}

        return tokenizer.encoder(device, run, with_prompt)

    def _load_later_modules(self) -> Any:
        from sentence_transformers.sentence_transformer import modules as library
        from torch import nn

        config, modules = read_config(self), self._read(MODULES_FILE)
        with loading(self):
            kinds = [_class_name(module["type"]) for module in modules or ()]
            if others := [kind for kind in kinds if "." in kind]:
                raise unavailable(self, f"its module {others[0]} is code of its own")
            if kinds[:2] != ["Transformer", "Pooling"]:
                raise wrong_kind(self, config, "sentence-encoder")
            if others := [kind for kind in kinds[1:] if kind not in AFTER_TRANSFORMER]:
                raise unavailable(self, f"memefuse does not run its module {others[0]}")
            if modules[0]["path"]:
                raise unavailable(self, f"its transformer lies in {modules[0]['path']}/")
            loaded = []
            for kind, module in zip(kinds[1:], modules[1:], strict=True):
                subfolder = self._subfolder(module)
                if kind == "Dense":
                    self._require_known_activation(subfolder)
                source = {"subfolder": subfolder, "revision": self.revision}
                loaded.append(getattr(library, kind).load(self.model, **source))
        return nn.Sequential(*loaded)

    def _require_known_activation(self, subfolder: str) -> None:
        """Refuse an activation that is not torch's, which the library would replace with tanh."""
        config = self._read(Path(subfolder, "config.json").as_posix()) or {}
        name = config.get("activation_function", "torch.")
        if not name.startswith("torch."):
            raise unavailable(self, f"its activation {name} is code of its own")

    def _read_transformer_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self._read("sentence_bert_config.json") or {}
        has_template = "message" in settings.get("modality_config", {})
        if has_template or settings.get("processing_kwargs"):
            raise unavailable(self, "it has a chat template or settings for its tokenizer")
        return settings

    def _choose_prompt(self, own: dict[str, Any]) -> str:
        if self.prompt is not None:
            if self.prompt_name:
                raise ModelError("a stage takes `prompt` or `prompt_name`, and not both.")
            return self.prompt
        name, prompts = self.prompt_name or own.get("default_prompt_name"), own.get("prompts") or {}
        if name and name not in prompts:
            raise ModelError(
                f"{self.model} has no prompt named {name!r}. Choose from {sorted(prompts)}, "
                "or give the words themselves as `prompt`."
            )
        return str(prompts.get(name) or "")

    def _own_limit(self, reading: dict[str, Any], model: Any) -> int:
        from transformers import AutoTokenizer

        stated = reading.get("max_seq_length")
        stated = stated or from_pretrained(AutoTokenizer, self).model_max_length
        # A tokenizer that states no limit has one too large for the tokenizers library.
        positions = count_positions(model) or getattr(model.config, "max_position_embeddings", 0)
        return int(min(stated, positions if positions > 0 else 2**16))

    def _subfolder(self, module: dict[str, Any]) -> str:
        if (path := Path(module["path"])).is_absolute() or ".." in path.parts:
            raise unavailable(self, f"its {MODULES_FILE} points outside it, to {path}")
        return str(module["path"])

    def _read(self, name: str) -> Any:
        """One of the model's JSON files, or None if it has no such file."""
        from memefuse.features.hub_files import fetch_file

        with loading(self):
            return json.loads(path.read_bytes()) if (path := fetch_file(self, name)) else None


def _class_name(path: str) -> str:
    """Drop the module from the library's own classes, since they move between releases."""
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path
