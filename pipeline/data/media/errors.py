"""Errors for pictures that cannot be read or decoded."""


class ImageError(Exception):
    """A picture cannot be used. The message is the reason."""


class TooLarge(ImageError):
    """The picture has more pixels than the caller allows."""


class TransientError(ImageError):
    """A failure that may be due to the machine and not the picture, so it is never cached."""


class UnavailableFileError(TransientError):
    """The file was hashed, and now cannot be opened."""
