"""The published quinidine levels as a workbook that a laboratory might send."""

import io

from openpyxl import Workbook

from farm.demo import published
from farm.records.models import Covariate, Level

# What the workbook leaves open, by the question's key.
ANSWERS = {"salt:Quinidine": "own"}
HEADINGS = ["Hospital no.", "Initials", "Address", "Collected", "Quinidine level", "UNITS", "Daily dose"]
HEADINGS += ["Time of last dose", "AAG (g/L)", "clcr_ge50", "Weight [kg]"]
ADDRESS = "1 Canary Street"


def untidy_workbook(drug, site, now):
    """It states the levels and covariates of `published.quinidine(drug, [site], now)`, on the site's clock."""
    book = Workbook()
    book.active.title = "About"
    book.active.append(["Exported from the laboratory system"])
    sheet = book.create_sheet("Results")
    for row in (["Quinidine results"], ["Printed for the pharmacy"], [], HEADINGS):
        sheet.append(row)
    values = {}
    for number, entry in enumerate(published.quinidine(drug, [site], now)):
        if isinstance(entry, Covariate):
            values[entry.column] = entry.value
        elif isinstance(entry, Level):
            sheet.append(_row(entry, values, site, untidy=number % 7))
            if number % 40 == 0:
                sheet.append([])
    sheet.append(["Total"])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _row(level, values, site, untidy):
    at, last_dose = (each.astimezone(site.zone).replace(tzinfo=None) for each in (level.at, level.last_dose_at))
    return [
        f" {level.patient.code} " if untidy == 1 else level.patient.code,
        level.patient.label,
        ADDRESS,
        f"{at.day} {at:%b %Y %H:%M:%S}" if untidy == 2 else at,
        f"{level.value} mg/L" if untidy == 3 else str(level.value).replace(".", ",") if untidy == 4 else level.value,
        "n/a" if untidy == 3 else "MG/L" if untidy == 5 else "mg/L",
        f"{level.daily_mg:g} mg" if untidy == 6 else level.daily_mg,
        last_dose,
        values["AAG"],
        "Yes" if values["CLCR_GE50"] else "no",
        values["WT"],
    ]
