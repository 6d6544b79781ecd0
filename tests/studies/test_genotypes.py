import gzip

import numpy as np
import pytest

from farm.engine.errors import DataError
from farm.tables import genotypes
from farm.tables.genotypes import open_genotypes

PATIENTS = ["007", "7", "Zoë", "unseen"]
EXPECTED = {"rs1": [0, 1, 2], "rs2": [np.nan, 0, 1]}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(genotypes, "CHUNK_CELLS", 4)

    def read(content, name="g.csv", rows=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_genotypes(tmp_path / name, PATIENTS, rows) as table:
            return table.ids, {k: v for chunk in table.chunks for k, v in zip(chunk.names, chunk.dosages, strict=True)}

    return read


@pytest.mark.parametrize(
    "text",
    [
        "SNP,007,7,Zoë\nrs1,0,1,2\nrs2,,0,1\n",
        "ID,rs1,rs2\n007,0,NA\nother,2,2\n7,1,0\n\nZoë,2,1",
        "\ufeffSNP;CHROM;007;7;Zoë\r\nrs1;22;0,0;1,0;2,0\r\nrs2;X;-9;0;1\r\n",
        "ID\t007\t7\tZoë\nrs1\tA/A\tG/A\tG/G\nrs2\t--\tTT\tct\n",
        "SNP 007  7 Zoë\nrs1 0/0 0|1 1/1\nrs2 ./. 0/0 1/0\n",
        '"rs1","rs2"\n"007","*1/*1",\n"7","*1/*4","*1/*1"\n"Zoë","*4/*17","*2/*1"\n',
    ],
)
def test_each_form_gives_the_same_dosages(read, text):
    for ids, found in (read(text), read(gzip.compress(text.encode()), "g.csv.gz")):
        assert ids == PATIENTS[:3]
        np.testing.assert_equal(found, EXPECTED)


@pytest.mark.parametrize("cell", ["secret", "3", "inf", "A/G"])
def test_an_unreadable_cell_spoils_its_variant_alone(read, cell):
    found = read(f"SNP,007,7,Zoë\nrs1,0,1,2\nrs2,0,{cell},1\n")[1]
    assert found["rs1"].tolist() == [0, 1, 2]
    assert found["rs2"].min() < 0


def test_which_way_the_table_lies_is_never_guessed(read):
    text = "x,7,Zoë\n007,0,1\n"
    with pytest.raises(DataError, match="say which"):
        read(text)
    assert read(text, rows="patients")[0] == ["007"]
    assert read(text, rows="variants")[0] == ["7", "Zoë"]


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        ("", "g.csv", "empty"),
        ("SNP,007\n", "g.csv", "no rows"),
        ("SNP,secret\nrs1,0\n", "g.csv", "match as text"),
        ("SNP,Zoë,Zoë\nrs1,0,1\n", "g.csv", "twice"),
        ("SNP,007,7\nrs1,0,1\nrs2,secret\n", "g.csv", "row 3: it has 2 cells"),
        ('SNP,007\nrs1,"secret\n', "g.csv", "quotation mark"),
        ("SNP,007\n,1\n", "g.csv", "row 2: a variant needs a name"),
        ("SNP,007\nrs1,0\n".encode("utf-16"), "g.csv", "UTF-8"),
        (gzip.compress(b"SNP,007\nrs1,0\n", mtime=0)[:-9], "g.gz", "no whole text table"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_it(read, content, name, words):
    with pytest.raises(DataError, match=words) as refusal:
        read(content, name)
    assert "secret" not in str(refusal.value)
    assert "Zoë" not in str(refusal.value)
