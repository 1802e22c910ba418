"""Reading a caption corpus: the Flickr8k layout, or COCO's or Karpathy's JSON."""

import json
import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memefuse.cache import digest_json
from memefuse.features.captions.checkpoint import split_words
from memefuse.pipeline.data import Dataset, Meme
from memefuse.pipeline.data.image_folder import ImageFinder, Part
from memefuse.pipeline.data.layout import role_of
from memefuse.pipeline.data.tables import decode_text, numbered_lines
from memefuse.pipeline.data.text import normalise_text
from memefuse.pipeline.data.tree import Tree
from memefuse.pipeline.errors import InputError, listing
from memefuse.pipeline.paths import expand

log = logging.getLogger(__name__)

TOKEN_FILE = re.compile(r"(?!.*lemma).*token(\.txt)?", re.IGNORECASE)
SPLIT_FILE = re.compile(r".*(train|dev|val|test)Images\.txt", re.IGNORECASE)
JSON_FILE = re.compile(r"(captions|dataset).*\.json", re.IGNORECASE)
TOKEN_LINE = re.compile(r"(.+?)#\d+(?:\s+(.*))?")
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 1000
MAX_BYTES = 2**29  # COCO's largest file of captions has 90 MB.


@dataclass(frozen=True)
class Corpus:
    pictures: Dataset  # Its splits are train, val and perhaps test.
    captions: list[list[list[str]]]  # For each picture, each caption's words.


@dataclass
class _Picture:
    source: Path
    name: str
    split: str
    captions: list[str] = field(default_factory=list)


def read_corpus(path: str | Path, images: str | Path | None = None) -> Corpus:
    """Read a folder or a file of captions. The pictures must be beside it, or in `images`."""
    path = expand(path).absolute()
    if not path.exists():
        raise InputError(f"no corpus {path}.")
    listed = [
        picture
        for file in _find_files(path)
        for picture in (_read_json if file.suffix.lower() == ".json" else _read_flickr)(file)
    ]
    words = [[split_words(normalise_text(text)) for text in p.captions] for p in listed]
    pictures = [picture for picture, captions in zip(listed, words, strict=True) if any(captions)]
    if bare := [p.name for p, captions in zip(listed, words, strict=True) if not any(captions)]:
        log.warning(
            "%d pictures have no caption, and are left out: %s", len(bare), listing(bare, 3)
        )
    _ensure_splits(pictures, path)
    names: dict[Part, list[str]] = defaultdict(list)
    for picture in pictures:
        names[Part(picture.source, picture.split)].append(picture.name)
    root = path if path.is_dir() else path.parent
    found = ImageFinder(Tree(root), expand(images).absolute() if images else None).locate(names)
    if not found:
        raise InputError(
            f"{path}: found none of its pictures, such as {pictures[0].name}. "
            "Give their folder with --images."
        )
    memes = (
        Meme(p.name, p.split, found[Part(p.source, p.split)][p.name], None, None) for p in pictures
    )
    captions = [list(filter(None, captions)) for captions in words if any(captions)]
    return Corpus(Dataset(path.stem, path, tuple(memes), (), {}), captions)


def _find_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = [folder / name for folder, names in Tree(path).walk() for name in sorted(names)]
    for pattern in (TOKEN_FILE, JSON_FILE):
        if found := [file for file in files if pattern.fullmatch(file.name)]:
            # COCO has a file for each split. Any other two files are two corpora.
            roles = {_split_in_name(file) for file in found}
            if len(found) > 1 and (len(roles) < len(found) or None in roles):
                raise InputError(
                    f"{path} holds {listing(f.name for f in found)}. Name one of them."
                )
            return found
    raise InputError(
        f"{path} holds no captions. Give a folder in the Flickr8k layout, with Flickr8k.token.txt, "
        "or a JSON file in COCO's or Karpathy's format."
    )


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 2**20} MB.")
    return decode_text(path, path.read_bytes())


def _read_flickr(path: Path) -> list[_Picture]:
    captions = defaultdict(list)
    for number, line in numbered_lines(_read_text(path)):
        if not (match := TOKEN_LINE.fullmatch(line)):
            raise InputError(f"{path}, line {number}: not IMAGE#NUMBER, a tab and a caption.")
        captions[match[1]].append(match[2] or "")
    splits: dict[str, str] = {}
    for file in sorted(path.parent.iterdir()):
        if (match := SPLIT_FILE.fullmatch(file.name)) and not file.name.startswith("."):
            split = role_of(match[1]) or "train"
            for number, name in numbered_lines(_read_text(file)):
                if splits.setdefault(name, split) != split:
                    raise InputError(f"{file}, line {number}: {name} is in another split too.")
    splits = splits or dict.fromkeys(captions, "train")
    return [_Picture(path, name, split, captions[name]) for name, split in splits.items()]


def _read_json(path: Path) -> list[_Picture]:
    try:
        content = json.loads(_read_text(path), strict=False)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON (too deep or too long).") from error
    pictures: dict[str, _Picture] = {}
    place = "the top"
    try:
        is_coco = "annotations" in content
        for index, image in enumerate(content["images"]):
            place = f"images[{index}]"
            picture = _read_picture(path, image, is_coco)
            key = str(image["id"]) if is_coco else picture.name
            if pictures.setdefault(key, picture) != picture:
                fault = f"{picture.name} repeats an earlier picture's id"
                raise InputError(f"{path}, {place}: {fault}.")
        for index, note in enumerate(content["annotations"] if is_coco else ()):
            place = f"annotations[{index}]"
            if (image_id := str(note["image_id"])) not in pictures:
                raise InputError(f"{path}, {place}: no image has the id {image_id}.")
            pictures[image_id].captions.append(_text(note["caption"]))
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"no {error}" if isinstance(error, KeyError) else "a value of the wrong type"
        raise InputError(
            f"{path}, {place}: {fault}. It is in neither COCO's format of captions nor Karpathy's."
        ) from error
    return list(pictures.values())


def _read_picture(path: Path, image: Any, is_coco: bool) -> _Picture:
    if is_coco:
        return _Picture(path, _text(image["file_name"]), _split_in_name(path) or "train")
    name = "/".join(filter(None, [image.get("filepath"), _text(image["filename"])]))
    split = "train" if image["split"] == "restval" else role_of(image["split"])
    if split is None:
        raise InputError(f"{path}: {name} is in {image['split']!r}, not in train, val or test.")
    sentences = [s.get("raw") or " ".join(s["tokens"]) for s in image["sentences"]]
    return _Picture(path, name, split, [_text(sentence) for sentence in sentences])


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _split_in_name(path: Path) -> str | None:
    match = re.search(r"(?<![a-z])(train|val|test)(?![a-z])", path.stem.lower())
    return match[1] if match else None


def _ensure_splits(pictures: list[_Picture], path: Path) -> None:
    """Hold out a dev split if there is none, by a hash of the names, so that it is reproducible."""
    if len({picture.split for picture in pictures}) == 1:
        for picture in pictures:
            picture.split = "train"
    training = [picture for picture in pictures if picture.split == "train"]
    if len(training) < 2:
        raise InputError(f"{path} has {len(training)} training pictures with captions. Add more.")
    if not any(picture.split == "val" for picture in pictures):
        count = min(MOST_HELD_OUT, max(1, round(HELD_OUT_SHARE * len(training))))
        for picture in sorted(training, key=lambda picture: digest_json(picture.name))[:count]:
            picture.split = "val"
        log.info("%s has no dev split, so %d training pictures are held out as one", path, count)
