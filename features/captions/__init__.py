"""The LSTM captioners, which read cached features."""

from memefuse.features.captions.captioners import BottomUpTopDown, Captioner, ShowAttendTell

__all__ = ["BottomUpTopDown", "Captioner", "ShowAttendTell"]
