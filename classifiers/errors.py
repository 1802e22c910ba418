"""Exceptions raised by heads."""


class HeadError(Exception):
    """A head cannot be trained or used as asked."""


class UntrustedTypes(HeadError):
    """A saved estimator holds types that the user has not declared trusted."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        return f"the model holds types that are not trusted: {', '.join(self.names)}."
