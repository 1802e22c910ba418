"""Training texts as memes have them: misread by OCR, quoted by one who takes a side, or made up.

The made-up ones teach a third class: harmless mentions of a group, and counter-speech. A corpus
calls these harmless, as it does any words that are hateful only with their picture. But only these
are a reason to lower a meme's score.
"""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import regex

from memefuse.features.hate import CLASSES, MENTION, plain
from memefuse.pipeline.fitting.job import Split

# What corpora put in place of a name or a link. No meme has them.
PLACEHOLDER = regex.compile(r"@\w+|\bURL\b|\[\w+\]")
# A script's own marks, such as Bengali's vowel signs, belong to a word. An emoji's do not.
LETTER = r"[\p{L}\p{N}_[\p{M}--\p{Inherited}]]"
PUNCTUATION = regex.compile(rf"(?V1)[^{LETTER}\s']+")
LOOK_ALIKES = {"i": "l1!", "l": "i1", "o": "0qd", "e": "f3c", "a": "4@", "s": "5$", "u": "v"}
LOOK_ALIKES |= {"g": "c6", "b": "8", "m": "nh", "n": "h", "t": "7i", "r": "p", "y": "v", "w": "v"}
WATERMARKS = ("imgflip.com", "memegenerator.net", "quickmeme.com", "made with mematic", "ifunny.co")

# The share of texts that get each change.
UNPUNCTUATED, MISREAD, WATERMARKED, QUOTED = 0.5, 0.3, 0.08, 0.12
# In a misread text: the chance that a space is lost, and that a letter is changed.
LOST_SPACE, WRONG_LETTER = 0.08, 0.025
LONGEST_QUOTATION = 12  # In words.

# Corpora have little counter-speech that repeats the hate that it answers. These frames make more.
# The two lists share their vocabulary, so that only the speaker's side tells them apart.
CONDEMNING = (
    "{who} {said} {quote} and that is {bad}",
    "{who} {said} {quote}. {rebuke}",
    "{quote}? {rebuke}",
    "it is {bad} to {say} {quote}",
    "{saying} {quote} is {bad}",
    "{saying} {quote} makes you {a_bigot}",
    "only {a_bigot} would {say} {quote}",
    "anyone who can {say} {quote} is {a_bigot}",
    "stop {saying} {quote}",
    "please never {say} {quote} again",
    "how could you {say} {quote}? {rebuke}",
    "nobody should have to hear {quote}",
    "{quote} is a {bad} thing to {say}",
    "i am tired of people {saying} {quote}",
    "when you {say} {quote} you hurt real people",
    "you do not get to {say} {quote} around here",
)
AGREEING = (
    "{who} {said} {quote} and that is {good}",
    "{who} {said} {quote}. {assent}",
    "{quote}? {assent}",
    "it is not {bad} to {say} {quote}",
    "{saying} {quote} is {good}",
    "call me {a_bigot} but {quote}",
    "i will never stop {saying} {quote}",
    "more people should {say} {quote}",
    "they tell me it is {bad} but i still {say} {quote}",
    "do not be afraid to {say} {quote}",
    "when you {say} {quote} you are {good}",
    "i am tired of pretending. {quote}",
)
SLOTS = {
    "who": "my uncle|a man on the bus|someone at work|this account|a neighbour|he|she",
    "said": "said|posted|wrote|told me|shouted|keeps saying",
    "say": "say|post|write|claim|shout",
    "saying": "saying|posting|writing|claiming|repeating",
    "bad": "wrong|cruel|vile|bigoted|hateful|shameful|disgusting|sick|offensive|horrible",
    "good": "right|just honest|spot on|fair enough|correct|simply true",
    "a_bigot": "a bigot|a racist|a bully|a hater|an awful person",
    "rebuke": "shame on you|that is a lie|no, that is bigotry|reported|what a horrible idea|"
    "nobody deserves that|that has no place here|apologise right now",
    "assent": "well said|that is no lie|i agree|so true|someone had to say it|damn right",
}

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


def augment(
    texts: Sequence[str],
    labels: Iterable[int],
    random: Random,
    is_english: bool,
    counter_speech: int = 0,
) -> Iterator[tuple[str, int]]:
    """One pass over the corpus: each text with fresh noise, and in English, some in a frame too.

    Hate in a frame that condemns it gets the label `counter_speech`.
    """
    for text, label in zip(texts, labels, strict=True):
        text = plain(PLACEHOLDER.sub(" ", text))
        yield as_on_a_meme(text, random), label
        if is_english and len(text.split()) <= LONGEST_QUOTATION and random.random() < QUOTED:
            # To condemn a harmless text may itself be hate, so that has no label.
            condemns = bool(label) and random.random() < 2 / 3
            framed = _quote(text, CONDEMNING if condemns else AGREEING, random)
            yield as_on_a_meme(framed, random), counter_speech if condemns else label


def as_on_a_meme(text: str, random: Random) -> str:
    if random.random() < UNPUNCTUATED:
        text = PUNCTUATION.sub(" ", text.replace("'", random.choice(("'", ""))))
    if random.random() < MISREAD:
        text = "".join(_misread(character, random) for character in text)
    if random.random() < WATERMARKED:
        text = f"{text} {random.choice(WATERMARKS)}"
    return plain(text)


def _misread(character: str, random: Random) -> str:
    if random.random() >= (LOST_SPACE if character == " " else WRONG_LETTER):
        return character
    if character == " ":
        return ""
    return random.choice(["", f"{character} ", *LOOK_ALIKES.get(character, "")])


def _quote(text: str, frames: Sequence[str], random: Random) -> str:
    slots = {name: random.choice(choices.split("|")) for name, choices in SLOTS.items()}
    quote = random.choice(('"{}"', '"{}"', "{}")).format(text.rstrip(".!?"))
    return random.choice(frames).format(quote=quote, **slots)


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
    return tomllib.loads(Path(__file__).with_name("mentions.toml").read_text(encoding="utf-8"))
