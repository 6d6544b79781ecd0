"""Text for a terminal. Importing this loads nothing else."""

from collections.abc import Collection, Sequence


def printable(text: str) -> str:
    """A file's text on one line, and with nothing that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def aligned(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> str:
    """The columns in `left` to the left, and the others to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    count = max(map(len, rows), default=0)
    widths = [max(len(row[index]) for row in rows if index < len(row)) for index in range(count)]
    lines = [
        "   ".join((cell.ljust if index in left else cell.rjust)(widths[index]) for index, cell in enumerate(row))
        for row in rows
    ]
    return "\n".join(line.rstrip() for line in lines).lstrip("\n")
