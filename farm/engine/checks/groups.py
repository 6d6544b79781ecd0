"""Statistics of values in groups. A group is a code from 0, and one without values gets 0."""

import numpy as np

from farm.engine.values import Floats, Integers


def means(values: Floats, group: Integers, groups: int = 0) -> Floats:
    found: Floats = np.bincount(group, values, groups) / np.maximum(np.bincount(group, minlength=groups), 1)
    return found


def medians(values: Floats, group: Integers, groups: int = 0) -> Floats:
    counts, by_value = np.bincount(group, minlength=groups), np.argsort(values)
    ordered = np.append(values[by_value[stable_order(group[by_value])]], 0.0)
    starts = np.cumsum(counts) - counts
    return np.where(counts > 0, (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2, 0.0)


def stable_order(group: Integers) -> Integers:
    """NumPy sorts codes of 16 bits in linear time."""
    return np.argsort(group.astype(np.min_scalar_type(group.max(initial=0))), kind="stable")


def ranks(group: Integers) -> Integers:
    """How many of its group come before each entry."""
    counts, order, found = np.bincount(group), stable_order(group), np.empty_like(group)
    found[order] = np.arange(len(group)) - (np.cumsum(counts) - counts)[group[order]]
    return found


def variances(values: Floats, patient: Integers) -> tuple[float, float]:
    """Between and within patients, by moments, of values about 0. With few repeats, a third is taken as within."""
    repeats, whole = len(values) - np.count_nonzero(np.bincount(patient)), max(float(np.mean(values**2)), 1e-4)
    within = (float(np.sum((values - means(values, patient)[patient]) ** 2)) + whole) / (repeats + 3)
    return max(whole - within, within / 10), within
