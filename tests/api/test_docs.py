"""Runs the manual's examples against a live server. In what they print, ... stands for anything."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from farm.api import limits

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["api.md", "fhir.md"])
def test_the_examples_print_what_the_page_says(live_server, cast, caller, page):
    cast.drug("clozapine")
    examples = re.findall(r"```sh\n(.*?)```\s+```text\n(.*?)\n```", (DOCS / page).read_text(), re.DOTALL)
    assert len(examples) == (DOCS / page).read_text().count("```sh") > 1
    script = "echo\n".join(commands for commands, _ in examples)
    variables = {"PATH": os.environ["PATH"], "DOSEFARM": live_server.url, "TOKEN": caller.secret}
    printed = subprocess.run(["sh", "-ec", script], env=variables, capture_output=True, text=True, check=True).stdout
    for line, (_, shown) in zip(printed.splitlines(), examples, strict=True):
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), line), line


def test_the_stated_limits_are_the_real_ones():
    page = (DOCS / "api.md").read_text()
    for stated in (
        f"{limits.MAX_REST_BYTES / 1e6:g} MB by REST, {limits.MAX_FHIR_BYTES / 1e6:g} MB by FHIR",
        f"{limits.MAX_RECORDS:,} records or entries, of {limits.MAX_PATIENTS:,} patients",
        f"{limits.MAX_OF_A_PATIENT:,} records of any one",
        f"{limits.MAX_OBJECTS:,} objects",
        f"{limits.MAX_DEPTH} levels",
        f"{limits.REQUESTS_A_MINUTE} in each minute",
    ):
        assert stated in page
