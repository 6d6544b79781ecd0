import io
import shutil
import xml.etree.ElementTree as ET

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from farm.studies.bootstrap import bootstrap
from farm.studies.comparison import compare_models
from farm.studies.covariates import search_covariates
from farm.studies.estimators import compare_estimators
from farm.studies.interactions import study_interactions
from farm.studies.rendering.page import as_fragment, as_page
from farm.studies.rendering.sheet import as_csv
from farm.studies.rendering.text import as_text
from farm.studies.report import Report
from farm.studies.variants.screen import screen_variants
from farm.tables.genotypes import Variants
from tests.studies.simulated import TERMS, dataset, genotyped, model

HOSTILE = '=1+1<script>alert("x")</script>\x1b[2J'


@pytest.fixture(scope="module")
def reports():
    levels, ids, chunk = genotyped()
    levels["DRUG"] = 1 * levels.ID.isin([name for name, copies in zip(ids, chunk.dosages[0], strict=True) if copies])
    given, data = model(safeguards=False), dataset(levels)
    return {
        "covariates": search_covariates(given, data, ["DRUG", "TIME < 600"]),
        "interactions": study_interactions(given, data, ["DRUG"], modifiers=["SMOKER"]),
        "variants": screen_variants(
            given, data, ids[3:], [Variants([HOSTILE, *chunk.names[1:]], chunk.dosages[:, 3:])]
        ),
        "bootstrap": bootstrap(given, data, replicates=40),
        "comparison": compare_models(given, model(safeguards=False, terms=TERMS | {"drug": "DRUG"}), data),
        "estimators": compare_estimators(given, data),
    }


def test_each_is_whole_survives_json_and_names_no_patient(reports):
    for report in reports.values():
        assert all([report.tables, report.plots, report.method, report.counts])
        again = Report.model_validate_json(report.model_dump_json())
        assert again == report
        assert as_text(again) == as_text(report)
        assert "patient-" not in report.model_dump_json()
    assert "no genotypes: fewer than 10." in reports["variants"].notes[0]


def test_a_fragment_is_well_formed_and_has_no_style_or_script(reports):
    for report in reports.values():
        elements = list(ET.fromstring(as_fragment(report).replace("\x1b", "")).iter())
        assert not {element.tag for element in elements} & {"script", "style", "link"}
        assert not [key for element in elements for key in element.attrib if key == "style" or key.startswith("on")]


def test_a_name_stays_text_in_a_terminal_and_a_spreadsheet(reports):
    report = reports["variants"]
    assert "\x1b" not in as_text(report)
    sheet = pd.read_csv(io.StringIO(as_csv(report)))
    strongest = sheet[sheet.Table == "Effects"].iloc[0]
    assert strongest.Variant == f"'{HOSTILE}"
    assert strongest["Change in level (%) low"] == pytest.approx(report.table("Effects").rows[0][3].low, rel=1e-12)


def test_a_page_draws_its_plots_at_phone_width(reports):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 380, "height": 800})
        for report in reports.values():
            page.set_content(as_page(report))
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
            assert page.locator(".branch circle").count() == len(report.plots[0].branches)
            assert page.locator(".foot svg").first.bounding_box()["height"] > 0
            assert page.locator(".foot text").count() > 1
