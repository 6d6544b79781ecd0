"""A table's cells as a person reads them."""

from farm.studies.report import Cell, Interval, Kind, Table


def written(table: Table) -> list[list[str]]:
    return [[cell_text(cell, kind) for cell, (_, kind) in zip(row, table.columns, strict=True)] for row in table.rows]


def cell_text(cell: Cell, kind: Kind) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, Interval):
        ends = (
            "" if cell.low is None or cell.high is None else f" ({_text(cell.low, kind)} to {_text(cell.high, kind)})"
        )
        return _text(cell.estimate, kind) + ends
    return _text(cell, kind)


def _text(value: float, kind: Kind) -> str:
    match kind:
        case "count":
            return f"{value:,.0f}"
        case "deviance":
            return f"{value:,.2f}"
        case "percent" | "percent interval" if abs(value) < 1e6:
            return f"{value:+,.{1 if abs(value) < 100 else 0}f}%"
        case "percent" | "percent interval":
            return f"{value:+.1e}%"
        case "p":
            return "<1e-300" if value < 1e-300 else f"{value:.1e}" if value < 0.001 else f"{value:.3f}"
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e9 else f"{value:#.3g}"
