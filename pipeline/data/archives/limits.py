"""Limits on an archive's member count and depth. A member's size is checked when it is read."""

from memefuse.pipeline.errors import InputError

MOST_MEMBERS = 1_000_000
DEEPEST_MEMBER = 64


class ArchiveError(InputError):
    """An archive that cannot be listed: it is damaged, encrypted, or over a limit."""


def check_members(archive: object, count: int) -> None:
    if count > MOST_MEMBERS:
        raise ArchiveError(
            f"{archive} has over {MOST_MEMBERS:,} members, which is the limit. "
            "Divide it into several archives."
        )
