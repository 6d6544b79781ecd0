import numpy as np

from farm.engine.dataset import Dataset
from farm.tables.writer import write_csv
from tests.tables.reading import contents, read


def written(ids, levels):
    rows = np.arange(len(ids))
    return write_csv(Dataset(ids, rows, {"DV": np.array(levels)}, rows, ["Bern"], rows * 0))


def test_a_plain_table_is_plain():
    assert written(["007", "8"], [1.125, np.nan]) == b"ID,SITE,DV\n007,Bern,1.125\n8,Bern,\n"


def test_it_is_read_back_exactly_and_holds_no_formula():
    ids, levels = ["=1+1", 'a,"b"', "é"], [1 / 3, 1e-300, -2.5e22]
    content = written(ids, levels)
    assert b"'=1+1" in content
    assert contents(read(content)) == {"ID": ids, "SITE": ["Bern"] * 3, "DV": levels}
