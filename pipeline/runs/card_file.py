"""Writing a run's model card without replacing a README that the user wrote or edited.

A card's last line is a digest of the rest, so that an edit can be detected.
"""

import logging
from contextlib import suppress
from pathlib import Path

from memefuse.cache import digest_bytes

log = logging.getLogger(__name__)

CARD_FILE = "README.md"
CARD_NAMES = (CARD_FILE, "MODEL_CARD.md")  # The first name that no user's file has is used.
SEAL = b"<!-- Written by memefuse, which replaces this card unless it was edited: "


def write_card(draft: Path, text: str) -> None:
    (draft / CARD_FILE).write_bytes(_sealed(f"{text}\n".encode(errors="replace")))


def own_cards(folder: Path) -> list[Path]:
    """The folder's model cards that are still exactly as memefuse wrote them."""
    return [path for name in CARD_NAMES if _is_unedited(path := folder / name)]


def move_card(card: Path, folder: Path) -> None:
    """Move a drafted card into the folder, under a name that no user's file has.

    The name is chosen only now, since an interrupted write may be completed much later.
    """
    if not (free := [path for name in CARD_NAMES if _is_free(path := folder / name)]):
        log.warning(
            "the run gets no model card, since %s in %s are yours. Move one before you next train.",
            *(" and ".join(CARD_NAMES), folder),
        )
        card.unlink()
        return
    if free[0].name != CARD_FILE:
        log.warning(
            "%s is yours or was edited, so it stays. This run's model card is %s.",
            *(folder / CARD_FILE, free[0].name),
        )
    card.replace(free[0])


def _sealed(body: bytes) -> bytes:
    return body + SEAL + f"{digest_bytes(body)} -->\n".encode()


def _is_unedited(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            return (data := path.read_bytes()) == _sealed(data.rpartition(SEAL)[0])
    return False


def _is_free(path: Path) -> bool:
    if path.is_symlink():
        return False
    return not path.exists() or (path.is_file() and not path.stat().st_size) or _is_unedited(path)
