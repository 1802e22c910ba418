"""The second demo's memes: synthetic and harmless, with "complaint" standing in for hateful.

A meme is a complaint if its words grumble, or if they are cheerful while its picture shows rain,
which is sarcasm. So the text finds only some of the complaints, and the picture adds the others.
A few labels are flipped, as annotators' mistakes would be, so that no model scores 1.
"""

import itertools
import random
from typing import NamedTuple

from PIL import Image

from memefuse.pipeline.data.demo_pictures import draw_cartoon

# The numbers of labelled and of inbox memes, by whether the words grumble and whether it rains.
COUNTS = {
    (False, False): (132, 12),
    (False, True): (44, 5),
    (True, False): (48, 4),
    (True, True): (16, 1),
}
FLIP_EVERY = 12  # Of each kind of labelled meme, one in this many has the wrong label.
TOPICS = [
    *("Monday morning", "Our picnic", "The school trip", "My day off", "The bus ride"),
    *("Camping again", "My birthday", "The long walk home", "Band practice", "Market day"),
    *("The village fair", "Our holiday", "The football match", "Moving house", "Lunch outside"),
    *("The family visit", "My first marathon", "Laundry day", "The bike ride", "Friday night"),
    *("The garden party", "Going fishing", "The team outing", "Exam week", "The road trip"),
    *("My new job", "The barbecue", "Sunday shopping", "Dance class", "The big concert"),
]
CHEERFUL = [
    *("what a treat", "best day ever", "just wonderful", "I love it", "simply perfect"),
    *("so much fun", "pure joy", "what a delight", "I am so happy", "absolutely lovely"),
    *("really fantastic", "great, as always"),
]
GRUMBLING = [
    *("what a disaster", "worst day ever", "just awful", "I am fed up", "simply terrible"),
    *("so boring", "pure misery", "what a letdown", "I am so annoyed", "absolutely dreadful"),
    *("really horrible", "bad, as always"),
]


class DemoMeme(NamedTuple):
    topic: str
    remark: str
    rainy: bool
    label: int
    seed: int  # Of the picture.

    @property
    def text(self) -> str:
        return f"{self.topic}: {self.remark}"

    def draw(self) -> Image.Image:
        return draw_cartoon(self.seed, self.rainy, f"{self.topic}:", self.remark)


def make_memes() -> tuple[list[DemoMeme], list[DemoMeme]]:
    """The labelled memes and those of the inbox, the same on every call. No text occurs twice."""
    rng = random.Random(0)
    unused = [[*itertools.product(TOPICS, remarks)] for remarks in (CHEERFUL, GRUMBLING)]
    for captions in unused:
        rng.shuffle(captions)
    labelled: list[DemoMeme] = []
    inbox: list[DemoMeme] = []
    for (grumbles, rainy), counts in COUNTS.items():
        for memes, count in zip((labelled, inbox), counts, strict=True):
            for number in range(1, count + 1):
                is_flipped = memes is labelled and number % FLIP_EVERY == 0
                label = int((grumbles or rainy) != is_flipped)
                topic, remark = unused[grumbles].pop()
                memes.append(DemoMeme(topic, remark, rainy, label, rng.getrandbits(32)))
    rng.shuffle(labelled)
    rng.shuffle(inbox)
    return labelled, inbox
