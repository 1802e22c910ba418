"""Whether a meme's words are hateful, as opposed to merely naming a group."""

from memefuse.features.hate.text import HateText

__all__ = ["HateText"]
