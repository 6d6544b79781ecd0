import re
import shlex
import subprocess
import sys
from pathlib import Path

from farm import commands

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/commands.md").read_text(encoding="utf-8")


def test_the_shell_example(tmp_path):
    (tmp_path / "farm").symlink_to(ROOT / "farm")
    example = re.search(r"For example.*\n\n((?: {4}.*\n)+)", PAGE)[1]
    script = f'dosefarm() {{ "$0" "{ROOT}/manage.py" "$@"; }}\n{example}'
    run = subprocess.run(
        ["sh", "-ec", script, sys.executable], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert re.search(r"\nA1 +\d+", run.stdout)


def test_the_examples_of_the_studies(dosefarm, capsys):
    Path("farm").symlink_to(ROOT / "farm")
    page = (ROOT / "docs/studies.md").read_text(encoding="utf-8")
    assert commands.run(shlex.split(re.search(r"\n {4}dosefarm (.*)", page)[1])) == 0
    assert "APGR &lt; 5 on CL" in Path("search.html").read_text(encoding="utf-8")
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("Covariate search")
