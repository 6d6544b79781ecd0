"""An import's files, kept in the database in pieces so that none is ever one large value."""

from collections.abc import Iterable, Iterator

from django.db.models import QuerySet

from farm.records.models import Import, ImportPiece

PIECE_BYTES = 4_000_000


def keep(source: Import, pieces: Iterable[bytes], *, rejected: bool) -> None:
    source.pieces.filter(rejected=rejected).delete()
    for piece in pieces:
        ImportPiece.objects.create(source=source, rejected=rejected, content=piece)


def read(source: Import, *, rejected: bool) -> Iterator[bytes]:
    own = source.pieces.filter(rejected=rejected)
    for pk in list(own.order_by("id").values_list("id", flat=True)):
        yield from map(bytes, own.filter(pk=pk).values_list("content", flat=True))


def forget(imports: QuerySet[Import]) -> None:
    """Leave nothing of their files' cells."""
    ImportPiece.objects.filter(source__in=imports).delete()
    imports.update(preview={}, choices={})
