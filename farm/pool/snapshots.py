"""The pool of one drug at one instant, as the table that its model reads."""

import hashlib
import io
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from django.utils import timezone

from farm.drugs.models import Drug
from farm.engine.dataset import Dataset
from farm.pool.models import Snapshot
from farm.records.covariates import Covariates
from farm.records.history import History
from farm.records.tabulate import tabulate
from farm.records.usability import Levels, Use, judge_levels


@dataclass(frozen=True)
class Pool:
    history: History
    levels: Levels
    data: Dataset
    taken_at: datetime

    @property
    def left_out(self) -> dict[str, int]:
        counts = np.bincount(self.levels.use)
        return {Use(use).name: int(count) for use, count in enumerate(counts) if count and use != Use.USED}

    @property
    def data_hash(self) -> str:
        """Of what the fit sees, so that a change that does not reach the fit causes none."""
        data = self.data
        digest = hashlib.sha256(repr((data.ids, data.sites, sorted(data.columns))).encode())
        for values in (data.patient, data.site, *(data.columns[name] for name in sorted(data.columns))):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    def snapshot(self) -> Snapshot:
        """Not yet saved. Ids rise, so their differences pack into about a byte each."""
        packed = io.BytesIO()
        steps = {kind: np.diff(ids, prepend=0) for kind, ids in self.history.row_ids().items()}
        np.savez_compressed(packed, allow_pickle=False, **steps)
        return Snapshot(row_ids=packed.getvalue(), data_hash=self.data_hash, taken_at=self.taken_at)


def read_pool(drug: Drug) -> Pool:
    taken_at, history, model = timezone.now(), History.of_pool(drug), drug.revision.model
    covariates = Covariates(history)
    levels = judge_levels(history, model, covariates)
    return Pool(history, levels, tabulate(history, model, covariates, levels), taken_at)


def named_rows(snapshot: Snapshot) -> dict[str, list[int]]:
    with np.load(io.BytesIO(snapshot.row_ids)) as steps:
        return {kind: np.cumsum(steps[kind]).tolist() for kind in steps}
