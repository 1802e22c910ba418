"""The texts that teach a third class: harmless mentions of a group, and counter-speech.

A corpus calls these harmless, as it does any words that are hateful only with their picture. But
only these are a reason to lower a meme's score.
"""

import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

from memefuse.features.hate.text import CLASSES, MENTION, plain
from memefuse.pipeline.fitting.hate.augmenting import PLACEHOLDER, as_on_a_meme, augment
from memefuse.pipeline.fitting.texts import Split

MOST_REPEATED = 10_000  # Texts of the corpus, so that the model does not forget it.
LONGEST = 25  # In words.
# The chance that such a text brings a mention, a negated one, or if hateful, one to hide behind.
MENTIONS, NEGATED, DISGUISES = 0.3, 0.04, 0.12
# A harmless text that speaks of words, and objects, is mostly counter-speech.
OF_WORDS = re.compile(
    r"\b(say|saying|said|call|calling|called|refer|referring|language|"
    r"(comment|statement|word|remark|phrase|term|slur)s?)\b",
    re.IGNORECASE,
)
OBJECTING = re.compile(
    r"\b(racist|sexist|bigot\w*|\w+phobi[ac]|misogyn\w+|antisemiti\w+|hateful|offensive|"
    r"unacceptable|disgusting|ignorant|wrong|ashamed|stop|never|dare|not (ok|okay|acceptable)|"
    r"(should|can|do)( ?not|n.?t))\b",
    re.IGNORECASE,
)
NEGATIONS = {
    " are ": " are not ",
    " can be ": " can never be ",
    " belong ": " do not belong ",
    " deserve ": " do not deserve ",
    " should ": " should never ",
    " have a ": " have no ",
}


def with_mentions(
    corpus: Split, random: Random, is_held_out: Callable[[str], bool]
) -> Iterator[tuple[str, int]]:
    """Some of an English corpus, and made-up mentions, each with the index of its class."""
    label = CLASSES.index(MENTION)
    objecting = [
        row for row, t in enumerate(corpus.texts) if OF_WORDS.search(t) and OBJECTING.search(t)
    ]
    for row in 2 * objecting:
        text = plain(PLACEHOLDER.sub(" ", corpus.texts[row]))
        yield as_on_a_meme(text, random), 1 if corpus.y[row] else label
    others = np.setdiff1d(np.arange(len(corpus.y)), objecting).tolist()
    short = [row for row in others if len(corpus.texts[row].split()) <= LONGEST]
    rows = random.sample(short, min(MOST_REPEATED, len(short)))
    texts = [corpus.texts[row] for row in rows]
    yield from augment(texts, corpus.y[rows], random, is_english=True, counter_speech=label)
    for text, is_hateful in zip(texts, corpus.y[rows], strict=True):
        made = []
        if random.random() < MENTIONS:
            made.append((compose("sentence", random) + random.choice(".! "), label))
        if random.random() < NEGATED:
            praise = compose("praising", random)
            verb = next(verb for verb in NEGATIONS if verb in praise)
            made.append((praise.replace(verb, NEGATIONS[verb], 1), 1))
        if is_hateful and random.random() < DISGUISES:
            both = random.sample([compose("sentence", random), PLACEHOLDER.sub(" ", text)], 2)
            made.append((plain(". ".join(both)), 1))
        yield from ((as_on_a_meme(own, random), y) for own, y in made if not is_held_out(own))


def compose(part: str, random: Random) -> str:
    """One of a part's choices, with its slots filled."""
    choice = random.choice(_parts()[part])
    return re.sub(r"\{(\w+)\}", lambda slot: compose(slot[1], random), choice)


@cache
def _parts() -> dict[str, list[str]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
