"""Each page of a clinician, through gunicorn and PostgreSQL, on a simulated pool of a given size.

Run `python -m tests.benchmarks.pages [LEVELS]`. With a million levels, each of the 8 sites has 21,000 patients.
"""

import sys
import time
from datetime import date

from tests.benchmarks.hospital import Browser, fill, hospital, percentiles, row, staffed, table

SITES, TIMES = 8, 100


def pages(cast):
    from tests.cast import ago

    usual = cast.patient("USUAL").facts(days=999, SMOKER=1).arrives("clozapine", 200, 200, days=900)
    long = cast.patient("LONG").facts(days=4000, SMOKER=1).arrives("clozapine", 200, 200, days=3700)
    for number in range(120):
        for chart in (usual, long)[number >= 10 :]:
            chart.level(430 + number % 7 * 10, days=30 * number + 1)
    ward = cast.patient("WARD", born=date(1960, 1, 1), WT=80, SCR=110).course("vancomycin", hours=118)
    ward.infusions(1000, 12, 2, hours=118).level(14, hours=82.2).level(17, hours=10.2)
    graft = cast.patient("GRAFT").course("tacrolimus", days=120).regimen(3, 3, days=120)
    graft.facts(WT=70, TRANSPLANT_DAYS=120, HIGH_PREDNISONE=0).daily_mg = None
    for days in range(1, 115, 6):
        graft.level(7 + days % 3, days=days, hours=(ago().hour - 7) % 12)
    site = f"/clinic/{cast.site.pk}/"
    return {
        "Patient's page, 10 levels": usual.url("dosing", "clozapine"),
        "Patient's page, 120 levels": long.url("dosing", "clozapine"),
        "What-if": usual.url("what_if", "clozapine") + "?dose=300&changes=SMOKER",
        "Vancomycin's page, with its dose search": ward.url("dosing", "vancomycin"),
        "Vancomycin's what-if": ward.url("what_if", "vancomycin") + "?dose=750&every=12",
        "Tacrolimus's page, 240 doses and 19 levels": graft.url("dosing", "tacrolimus"),
        "Whole record": usual.url("record"),
        "Form for a level": usual.url("add", "clozapine", "level"),
        "Who needs attention": site,
        "The same, searched": site + "?q=77",
        "Patients": site + "patients/",
        "Patients, searched": site + "patients/?q=77",
        "Drug's page": "/drugs/clozapine/",
    }


def main(levels):
    with hospital() as installation:
        cast = staffed(SITES)
        assert cast.refit(fill(cast, levels)).state == "done"
        installation.start("web")
        browser, urls = Browser(installation, cast.clinician), pages(cast)
        table(f"Page, with {levels:,} levels in the pool", "Median", "95th percentile")
        for name, url in urls.items():
            seconds = []
            for _ in range(TIMES):
                began = time.perf_counter()
                assert browser.get(url).status_code == 200
                seconds.append(time.perf_counter() - began)
            row(name, *percentiles(seconds))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
