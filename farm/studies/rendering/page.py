"""A report as HTML: a fragment with no inline style or script, and a page that needs no other file."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files

from farm.charts.canvas import Markup
from farm.studies.rendering.cells import cell_text, written
from farm.studies.rendering.plots import draw
from farm.studies.report import Forest, Report, Scatter, Table

POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def as_fragment(report: Report) -> Markup:
    """Its looks are in charts.css. The title is left to the page, and its own headings are of the second level."""
    counts = "".join(
        f"<div><dt>{escape(name)}</dt><dd>{escape(cell_text(count, 'count'))}</dd></div>"
        for name, count in report.counts
    )
    blocks = [f'<p class="finding">{escape(report.summary)}</p><dl class="counts">{counts}</dl>']
    blocks += [*map(_table, report.tables[:1]), *map(_plot, report.plots), *map(_table, report.tables[1:])]
    if report.notes:
        blocks.append(f"<h2>Notes</h2><ul>{_each('li', report.notes)}</ul>")
    blocks.append(f"<h2>Method</h2>{_each('p', report.method)}")
    if report.proposed_model:
        blocks.append(f"<h2>Proposed model</h2><pre>{escape(report.proposed_model)}</pre>")
    return Markup(f'<div class="study">{"".join(blocks)}</div>')


def as_page(report: Report) -> str:
    sheets = [files(__package__) / "page.css", files("farm.charts") / "static" / "charts.css"]
    styles, title = "".join(sheet.read_text(encoding="utf-8") for sheet in sheets), escape(report.title)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{title}</title>'
        f"<style>{styles}</style></head><body><main><h1>{title}</h1>{as_fragment(report)}</main></body></html>\n"
    )


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _heading(title: str, caption: str) -> str:
    return f"<h2>{escape(title)}</h2>" + (f'<p class="caption">{escape(caption)}</p>' if caption else "")


def _plot(plot: Forest | Scatter) -> str:
    return f"<figure>{_heading(plot.title, plot.caption)}{draw(plot)}</figure>"


def _table(table: Table) -> str:
    looks = ["" if kind == "text" else ' class="figure"' for _, kind in table.columns]

    def row(tag: str, cells: Iterable[str]) -> str:
        inner = "".join(f"<{tag}{look}>{escape(cell)}</{tag}>" for look, cell in zip(looks, cells, strict=True))
        return f"<tr>{inner}</tr>"

    head, body = row("th", (heading for heading, _ in table.columns)), "".join(row("td", one) for one in written(table))
    frame = f'<div class="wide" tabindex="0" role="group" aria-label="{escape(table.title)}">'
    return (
        f"{_heading(table.title, table.caption)}{frame}<table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )
