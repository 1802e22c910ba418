"""Reading a SigLIP checkpoint's towers and preprocessing. Each is None for another layout."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub as hub
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from pydantic import BaseModel
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from memefuse.features.base import Extractor
from memefuse.features.hub_files import fetch_file, find_file
from memefuse.features.siglip.towers import ImageTower, Sizes, TextTower
from memefuse.features.weights import loading

Tower = TypeVar("Tower", ImageTower, TextTower)

CONFIG, WEIGHTS, ADAPTER = "config.json", "model.safetensors", "adapter_config.json"
PICTURES, PROCESSOR = "preprocessor_config.json", "processor_config.json"
TOKENIZER, PIECES = "tokenizer_config.json", "tokenizer.model"
FILTERS = {2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.


def read_tower(extractor: Extractor, kind: type[Tower]) -> Tower | None:
    with loading(extractor):
        fetch_file(extractor, CONFIG)
        if (config := _read_json(extractor, CONFIG)).get("model_type") != "siglip":
            return None
        # The weights come last, so later starts need ask for nothing.
        if not find_file(extractor, WEIGHTS):
            with suppress(LocalEntryNotFoundError):  # Offline, transformers may have other files.
                for name in (ADAPTER, PROCESSOR, PICTURES, TOKENIZER, WEIGHTS):
                    fetch_file(extractor, name)
        sizes = Sizes(**config.get(f"{kind.part}_config") or {})
        path = find_file(extractor, WEIGHTS)
        if not path or find_file(extractor, ADAPTER) or sizes.hidden_act != Sizes().hidden_act:
            return None
        with torch.device("meta"):
            tower = kind(sizes)
        with safe_open(path, "pt") as file:  # It maps the file, and reads only what is used.
            stored = {_own_name(name, kind.part): name for name in file.offset_keys()}
            if tower.state_dict().keys() - stored.keys():
                return None
            weights = {name: file.get_tensor(stored[name]).float() for name in tower.state_dict()}
        tower.load_state_dict(weights, assign=True)
    return tower


def _own_name(stored: str, part: str) -> str:
    name = stored.removeprefix(f"{part}_model.")
    return name.removeprefix("embeddings.").removeprefix("encoder.")


class SiglipImageProcessor(BaseModel):
    """`preprocessor_config.json`, with the names and the resizing of transformers' class."""

    size: dict[str, int]
    resample: int
    do_resize: bool = True
    do_center_crop: bool | None = None
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: list[float] | float = 0.5
    image_std: list[float] | float = 0.5

    def resize(self, pixels: Tensor, size: dict[str, int], resample: int) -> Tensor:
        shape, mode = (size["height"], size["width"]), FILTERS[resample]
        resized: Tensor = functional.interpolate(pixels[None], shape, mode=mode, antialias=True)
        return resized[0]


def read_image_processor(extractor: Extractor) -> SiglipImageProcessor | None:
    with loading(extractor):
        config = _read_json(extractor, PICTURES)
        is_plain = (
            config.get("image_processor_type", "").removesuffix("Fast") == "SiglipImageProcessor"
            and config.get("resample") in FILTERS
            and isinstance(size := config.get("size"), dict)
            and size.keys() == {"height", "width"}
            and not config.get("do_center_crop")
            and "image_processor" not in _read_json(extractor, PROCESSOR)
        )
        return SiglipImageProcessor(**config) if is_plain else None


def read_pieces(extractor: Extractor, words: int) -> Any:
    """SigLIP 2's tokenizer, which takes a second to load from `tokenizer.json`.

    It is None unless it has as many `words` as the model, since some may have been added.
    """
    with loading(extractor):
        config = _read_json(extractor, TOKENIZER)
        kind = config.get("tokenizer_class", "").removesuffix("Fast")
        ends = config.get("add_bos_token"), config.get("add_eos_token")
        if (kind, ends) != ("GemmaTokenizer", (False, True)):
            return None
        from sentencepiece import SentencePieceProcessor

        if not (find_file(extractor, PIECES) or Path(extractor.model).is_dir()):
            with suppress(Exception):  # An offline or read-only machine can do without it.
                url = hub.hf_hub_url(extractor.model, PIECES, revision=extractor.revision)
                hub.get_hf_file_metadata(url, timeout=3)  # A download would keep on trying.
                fetch_file(extractor, PIECES)
        path = find_file(extractor, PIECES)
        pieces = SentencePieceProcessor(str(path)) if path else None
    return pieces if pieces and len(pieces) == words else None


def _read_json(extractor: Extractor, name: str) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if (path := find_file(extractor, name)) else {}
