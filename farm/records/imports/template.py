"""An empty file whose headings are recognised, for a site that has no export of its own."""

from collections.abc import Iterator

from farm.drugs.models import Drug
from farm.records.covariates import entered_columns
from farm.records.exports.streams import csv_stream


def template(drug: Drug) -> Iterator[bytes]:
    definition = drug.definition
    name, unit = definition.name, definition.levels.unit
    headings = ["Patient code", "Initials", "Date of birth", "Sex", "Date and time", "Daily dose (mg)"]
    headings += [f"{name} level ({unit})", "Time of last dose"]
    headings += [f"Metabolite level ({unit})"] if definition.levels.metabolite else []
    for column in sorted(entered_columns(drug.revision.model.columns) & set(definition.known_covariates)):
        kind = definition.known_covariates[column]
        headings.append(f"{kind.label} ({kind.unit})" if kind.unit else kind.label)
    return csv_stream([*headings, "Co-medications", *(scale.name for scale in definition.outcomes)], [])
