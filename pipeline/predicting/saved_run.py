"""Reading a run folder, and refusing one that is not whole."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file

from memefuse.cache.keys import digest_file
from memefuse.classifiers import Head, load_head
from memefuse.classifiers.base import MODEL_FILE, WEIGHTS_FILE
from memefuse.classifiers.blocks import Floats, Integers
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.paths import expand
from memefuse.pipeline.training.reference import Reference
from memefuse.pipeline.training.run_folder import (
    FORMAT,
    METRICS_FILE,
    REFERENCE_FILE,
    RUN_FILE,
    VALIDATION_FILE,
)
from memefuse.pipeline.training.stage_records import StageRecord


class OcrRecord(BaseModel):
    extractor: str
    settings: dict[str, Any]
    weights: str | None = None  # Only if it read some training memes.


class RunRecord(BaseModel):
    """What `run.json` holds. Format 1 has no `ocr` and no `digests`."""

    features: list[str] = Field(min_length=1)
    classes: list[str] = Field(min_length=2)
    threshold: float | None = Field(ge=0, le=1)
    stages: dict[str, StageRecord]
    ocr: OcrRecord | None = None
    digests: dict[str, str] = {}


@dataclass(frozen=True)
class SavedRun:
    folder: Path
    record: RunRecord

    def head(self) -> Head:
        for name in (MODEL_FILE, WEIGHTS_FILE):
            if not self._has(name):
                raise _damaged(self.folder / name, "it is missing")
        with reading(self.folder / MODEL_FILE):
            return load_head(self.folder)

    def validation(self) -> tuple[Integers, Floats] | None:
        """The validation memes' labels, and their probabilities (memes, classes)."""
        if not self._has(VALIDATION_FILE):
            return None
        with reading(self.folder / VALIDATION_FILE):
            arrays = load_file(self.folder / VALIDATION_FILE)
            return arrays["y"], arrays["proba"]

    def reference(self) -> Reference | None:
        if not self._has(REFERENCE_FILE):
            return None
        with reading(self.folder / REFERENCE_FILE):
            return Reference.load(self.folder / REFERENCE_FILE)

    def _has(self, name: str) -> bool:
        path, digest = self.folder / name, self.record.digests.get(name)
        with reading(path):
            if digest and path.exists() and digest_file(path) != digest:
                raise ValueError("its bytes are not those that were written")
        return path.exists()


def read_run(path: str | Path) -> SavedRun:
    folder = expand(path).absolute()
    if (folder / "ablation.json").exists():
        raise InputError(
            f"{folder} is an ablation, which keeps no model. Give a folder of `train`."
        )
    if not (folder / RUN_FILE).is_file():
        raise InputError(f"no run at {folder}: it has no {RUN_FILE}. Give a folder of `train`.")
    with reading(folder / RUN_FILE):
        content = json.loads((folder / RUN_FILE).read_bytes())
        if content["format"] > FORMAT:
            raise InputError(
                f"{folder} has run format {content['format']}, and this memefuse reads up to "
                f"{FORMAT}. Upgrade memefuse."
            )
        record = RunRecord(**content)
        if (record.threshold is None) != (len(record.classes) > 2):
            raise ValueError("its threshold does not suit its classes")
    if not (folder / METRICS_FILE).exists():
        raise _damaged(folder / METRICS_FILE, "it is missing")
    return SavedRun(folder, record)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(path, f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}") from error
    except LookupError as error:
        raise _damaged(path, f"{error} is missing or unknown") from error
    except (ValueError, TypeError, AttributeError, RecursionError, SafetensorError) as error:
        raise _damaged(path, str(error)) from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"the run is damaged, at {path}: {cause}. Copy it again, or train again.")
