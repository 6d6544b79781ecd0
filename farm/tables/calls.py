"""Genotype cells to numbers: 0, 1 or 2, a dosage between them, or a call such as A/G, AG, 0|1 or *1/*2."""

import re

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.float32]

NO_CALL = frozenset(["", ".", "-", "--", "?", "-9", "00", "NN", "NA", "N/A", "#N/A", "NAN", "NULL", "NC", "MISSING"])
UNREADABLE = -1.0
# A call's code is FIRST_CALL + MAX_ALLELES x one allele's number + the other's, which a float32 holds exactly.
FIRST_CALL, MAX_ALLELES = 10, 4000
MOST_REMEMBERED = 100_000
ALLELE = r"[ACGT]{1,1000}|[ID.\-]|INS|DEL|\d{1,2}|\*\d{1,3}\w{0,4}"
CALL = re.compile(rf"({ALLELE}) ?[/|: ] ?({ALLELE})|([ACGTID])([ACGTID])")


class Vocabulary(dict[str, float]):
    """The code of each cell's text, worked out when it is first met."""

    def __init__(self) -> None:
        self.alleles: dict[str, int] = {}

    def __missing__(self, cell: str) -> float:
        if len(self) > MOST_REMEMBERED:
            self.clear()
        self[cell] = code = self._code(cell.strip().upper())
        return code

    def _code(self, text: str) -> float:
        if text in NO_CALL:
            return np.nan
        if call := CALL.fullmatch(text):
            pair = [allele for allele in call.groups() if allele]
            if "." in pair or pair == ["-", "-"]:
                return np.nan
            if len(self.alleles) + 2 > MAX_ALLELES and not set(pair) <= set(self.alleles):
                return UNREADABLE
            first, second = (self.alleles.setdefault(allele, len(self.alleles)) for allele in pair)
            return FIRST_CALL + MAX_ALLELES * first + second
        try:
            dosage = float(text.replace(",", "."))
        except ValueError:
            return UNREADABLE
        return dosage if 0 <= dosage <= 2 else UNREADABLE

    def count_alleles(self, codes: Codes) -> str:
        """Turns one variant's calls into copies of any allele but the reference, in place, and says what is counted.

        The reference is 0 or *1 where the calls have it, and else the commonest allele.
        """
        calls = codes >= FIRST_CALL
        if not calls.any():
            return ""
        if (codes < FIRST_CALL).any():
            codes[:] = UNREADABLE
            return ""
        pairs = np.array(np.divmod(codes[calls].astype(np.int32) - FIRST_CALL, MAX_ALLELES))
        counts, names = np.bincount(pairs.ravel()), list(self.alleles)
        reference = min(np.flatnonzero(counts), key=lambda at: (names[at] not in ("0", "*1"), -counts[at], names[at]))
        codes[calls] = (pairs != reference).sum(axis=0)
        return f"not {names[reference]}"
