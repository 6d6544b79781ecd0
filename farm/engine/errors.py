"""Refusals: each message is written for the person who gave the input, and holds no traceback."""


class Refusal(ValueError):
    """The input cannot be used, and the message says why."""


class ModelError(Refusal):
    """The model is not valid."""


class NotIdentifiable(Refusal):
    """The data cannot tell a parameter of the model. The message names it, and no patient."""


class DataError(Refusal):
    """A table is not valid. `cause` may quote a cell, so it must not reach someone who may see no record."""

    def __init__(self, cause: str, *, row: int | None = None, column: str | None = None) -> None:
        self.cause, self.row, self.column = cause, row, column
        place = ", ".join(f"{kind} {name}" for kind, name in (("row", row), ("column", column)) if name is not None)
        super().__init__(f"{place}: {cause}" if place else cause)
