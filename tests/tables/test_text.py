from importlib.resources import files

import pytest

from farm.engine.errors import Refusal
from farm.engine.model_file import parse_model
from farm.tables.text import decode, read_bytes, read_model

MODEL = (files("farm") / "examples/quinidine.toml").read_text()


@pytest.mark.parametrize("text", ["µ", "ID,DV (µg/L)\nÅ1,2", "a,1\n" * 3000 + "Müller – 5 €"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_decodes(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "content",
    [
        MODEL.encode("utf-8-sig"),
        MODEL.replace("\n", "\r\n").encode("utf-16"),
        MODEL.replace("\n", "\r").encode(),
        f"# in µg/L\n{MODEL}".encode("cp1252"),
        MODEL.replace(" = ", "\u00a0= ").encode(),
        MODEL.replace('"loglinear"', "“loglinear”").encode(),
        f"```toml\n{MODEL}```".encode(),
    ],
    ids=["byte-order mark", "Notepad's Unicode", "CR", "Windows-1252", "no-break spaces", "curly quotes", "code fence"],
)
def test_a_model_as_people_save_it(tmp_path, content):
    (tmp_path / "model.toml").write_bytes(content)
    assert read_model(tmp_path / "model.toml") == parse_model(MODEL)


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "large").write_bytes(b"x" * 11)
    with pytest.raises(Refusal, match="more than the 10 bytes"):
        read_bytes(tmp_path / "large", 10)
