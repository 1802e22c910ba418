"""Why a picture cannot be used."""


class ImageError(Exception):
    """The message is the reason."""


class TooLarge(ImageError):
    """It has more pixels than the caller allows."""


class TransientError(ImageError):
    """The fault may be the machine's and not the content's, so it is never cached."""


class OutOfReach(TransientError):
    """The file was hashed, and now cannot be opened."""
