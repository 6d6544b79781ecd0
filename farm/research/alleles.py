"""Makes every site count the same allele. A table of letters counts against its own commonest, which may differ."""

import numpy as np

from farm.research.calls import NO_CALL, TWO_COPIES, Codes

COMPLEMENTS = ({"A", "T"}, {"C", "G"})
OTHER_CODING = "are coded in another way than in an earlier upload, of this site or another"
OTHER_STRAND = "may be read from the other strand than in an earlier upload, of this site or another"


def reference_of(counted: str, codes: Codes) -> str:
    """Numbered and star alleles count against 0 and *1. In a table without that allele, all have two copies."""
    allele = counted.removeprefix("not ")
    usual = "0" if allele.isdigit() else "*1" if allele.startswith("*") else allele
    if allele != usual:
        codes[codes != NO_CALL] = TWO_COPIES
    return "" if usual == "0" else usual


def conflict(own: str, known: str) -> str:
    """Why calls counted against `own` cannot be counted against `known`, if so."""
    if own != known and {own, known} & {"", "*1"}:
        return OTHER_CODING
    return OTHER_STRAND if {own, known} in COMPLEMENTS else ""


def turned(codes: Codes) -> Codes:
    """Counted against the other of two alleles."""
    return np.where(codes == NO_CALL, codes, TWO_COPIES - codes)
