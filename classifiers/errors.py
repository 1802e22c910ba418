"""What can go wrong with a head."""


class HeadError(Exception):
    """A head cannot be trained or used as asked."""
