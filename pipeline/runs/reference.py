"""What a run keeps of its training memes, for explanations and drift detection on any machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load, save

from memefuse.classifiers import Block, Inputs, Sequences, Texts, Vectors, take
from memefuse.classifiers.blocks import RAW_TEXT, Floats, Labels
from memefuse.classifiers.neighbours import l2_normalise, row_chunks
from memefuse.classifiers.state import Arrays, pack_json, select_prefix, unpack_json
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.dataset import shown_text
from memefuse.pipeline.stages.stage import Stage

SAMPLE = 32
LONGEST_TEXT = 200
NGRAM_WIDTH = 1024

# A picture's digest, and whether the meme's text was left to OCR.
TrainingPicture = tuple[str | None, bool]


@dataclass(frozen=True)
class Reference:
    """The content of a run's `training.safetensors`."""

    sample: Inputs  # All inputs of a few training memes: the background for Shapley values.
    memes: list[dict[str, Any]]  # Every training meme's id, label and text.
    centres: Mapping[str, Floats]  # The training mean of each feature that similarity uses.
    # (memes, width). A dot product is the mean cosine of those centred features.
    embeddings: Floats
    pictures: Sequence[TrainingPicture] | None  # One for each meme. Not every release stored them.
    # Likewise each validation meme's picture, with its text, so that `compare` can leave it out.
    validation: Sequence[tuple[TrainingPicture, str | None]] | None = None

    @classmethod
    def of(
        cls,
        memes: Sequence[Meme],
        pictures: Sequence[TrainingPicture],
        inputs: Inputs,
        stages: Mapping[str, Stage],
    ) -> Self:
        inputs = {name: block for name, block in inputs.items() if not isinstance(block, Labels)}
        # Use the features that read a picture or the meme's text. Derived ones, such as a caption
        # or a sentiment, hardly identify a meme, and would blur the similarity.
        sources = {n: stages[n.partition(".")[0]].sources for n in inputs if n != RAW_TEXT}
        direct = [n for n in inputs if {*sources.get(n, ())} <= {"image"}]
        vectors = {name: _as_vectors(inputs[name]) for name in direct or inputs}
        widest = max(values.shape[1] for values in vectors.values())
        vectors = {name: v for name, v in vectors.items() if 16 * v.shape[1] >= widest}
        centres = {name: values.mean(0) for name, values in vectors.items()}
        # Sample evenly from the memes sorted by label, so that the sample is stratified.
        order = np.argsort([meme.label or 0 for meme in memes], kind="stable")
        chosen = [part[len(part) // 2] for part in np.array_split(order, min(SAMPLE, len(order)))]
        return cls(
            sample=take(inputs, np.array(chosen)),
            memes=[{"id": m.id, "label": m.label, "text": kept_text(m)} for m in memes],
            centres=centres,
            embeddings=embed({name: Vectors(v) for name, v in vectors.items()}, centres),
            pictures=pictures,
        )

    def nearest(self, inputs: Inputs, count: int) -> list[list[dict[str, Any]]]:
        """For each meme, its `count` nearest training memes, with their cosine similarity."""
        embeddings = embed(inputs, self.centres)
        return [
            [
                {**self.memes[row], "similarity": min(1.0, float(cosines[row]))}
                for row in np.argsort(-cosines, kind="stable")[:count]
            ]
            for rows in row_chunks(len(embeddings), len(self.embeddings))
            for cosines in embeddings[rows] @ self.embeddings.T
        ]

    def save(self, path: Path) -> None:
        arrays: Arrays = {
            "memes": pack_json(self.memes),
            "pictures": pack_json(self.pictures),
            "validation": pack_json(self.validation),
            "places": self.embeddings.astype(np.float16),
        }
        arrays["order"] = pack_json({"sample": list(self.sample), "centres": list(self.centres)})
        arrays |= {f"centre/{name}": centre for name, centre in self.centres.items()}
        for name, block in self.sample.items():
            arrays |= {f"sample/{name}/{part}": array for part, array in _pack(block).items()}
        path.write_bytes(save({n: np.ascontiguousarray(array) for n, array in arrays.items()}))

    @classmethod
    def load(cls, data: bytes) -> Self:
        arrays = load(data)
        order = unpack_json(arrays["order"])
        return cls(
            sample={
                name: _unpack(select_prefix(arrays, f"sample/{name}/")) for name in order["sample"]
            },
            memes=unpack_json(arrays["memes"]),
            centres={name: arrays[f"centre/{name}"] for name in order["centres"]},
            embeddings=arrays["places"].astype(np.float32),
            pictures=unpack_json(arrays["pictures"]) if "pictures" in arrays else None,
            validation=unpack_json(arrays["validation"]) if "validation" in arrays else None,
        )


def kept_text(meme: Meme) -> str | None:
    """Pages show these texts, as those of the nearest training memes."""
    return (text := shown_text(meme)) and text[:LONGEST_TEXT]


def embed(inputs: Inputs, centres: Mapping[str, Floats]) -> Floats:
    """Embed memes in the space of a reference's `embeddings`, given that reference's `centres`."""
    parts = [l2_normalise(_as_vectors(inputs[name]) - centre) for name, centre in centres.items()]
    return l2_normalise(np.hstack(parts))


def _as_vectors(block: Block) -> Floats:
    if isinstance(block, Texts):
        from sklearn.feature_extraction.text import HashingVectorizer

        counter = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), n_features=NGRAM_WIDTH)
        return np.asarray(counter.transform(block.values).astype(np.float32).toarray())
    return np.asarray((block.mean() if isinstance(block, Sequences) else block).values, np.float32)


def _pack(block: Block) -> Arrays:
    if isinstance(block, Texts):
        return {"texts": pack_json(list(block.values))}
    if isinstance(block, Sequences):
        items = block.items()
        return {"items": np.concatenate(items), "ends": np.cumsum([len(item) for item in items])}
    return {"values": block.values}


def _unpack(arrays: Arrays) -> Block:
    if "texts" in arrays:
        return Texts(unpack_json(arrays["texts"]))
    if "items" in arrays:
        return Sequences.of(np.split(arrays["items"], arrays["ends"][:-1]))
    return Vectors(arrays["values"])
