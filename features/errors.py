"""The one error of this package."""


class ModelError(Exception):
    """A model or a device cannot be used as asked."""
