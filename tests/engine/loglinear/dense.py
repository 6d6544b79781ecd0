"""The same model by brute force, with whole covariance matrices. It shares no code with the engine."""

import numpy as np
from scipy.stats import multivariate_normal, norm

NAMES = ["intercept", "dose", "smoker", "male"]


def design(table):
    return np.column_stack([np.ones(len(table)), np.log(table.DOSE / 300), table.SMOKER, table.MALE])


def same(labels):
    return np.equal.outer(labels.to_numpy(), labels.to_numpy())


def patient_covariance(values):
    def entry(a, b):
        paths = [f"variances.patient.{a}"] if a == b else [f"covariances.patient.{p}" for p in (f"{a},{b}", f"{b},{a}")]
        return sum(values.get(path, 0.0) for path in paths)

    return np.array([[entry(a, b) for b in NAMES] for a in NAMES])


def covariance(table, values):
    x = design(table)
    whole = (x @ patient_covariance(values) @ x.T) * same(table.ID) + values["residual.log"] ** 2 * np.eye(len(x))
    return whole + values.get("variances.site.intercept", 0.0) * same(table.SITE)


def coefficients(values):
    return np.array([values[f"fixed.{name}"] for name in NAMES])


def least_squares(table, values):
    x, inverse = design(table), np.linalg.inv(covariance(table, values))
    errors = np.linalg.inv(x.T @ inverse @ x)
    return errors @ x.T @ inverse @ np.log(table.DV.to_numpy()), errors


def minus2ll(table, values, method):
    """With the fixed effects at their best, or under `none` as given."""
    best, errors = least_squares(table, values)
    mean = design(table) @ (coefficients(values) if method == "none" else best)
    value = -2 * multivariate_normal(mean, covariance(table, values)).logpdf(np.log(table.DV))
    return value - (method == "reml") * np.linalg.slogdet(2 * np.pi * errors)[1]


def censored_minus2ll(table, values):
    """Patient by patient: the density of the measured levels, times the chance of the rest given those."""
    total = 0.0
    for _, own in table.groupby("ID"):
        errors = np.log(own.DV.to_numpy()) - design(own) @ coefficients(values)
        whole, low = covariance(own, values), own.CENS.to_numpy() == 1
        measured, across = whole[~low][:, ~low], whole[low][:, ~low]
        if not low.all():
            total += multivariate_normal(cov=measured).logpdf(errors[~low])
        gain = across @ np.linalg.inv(measured)
        limits, left = errors[low] - gain @ errors[~low], whole[low][:, low] - gain @ across.T
        if low.sum() == 1:
            total += norm.logcdf(limits[0] / np.sqrt(left[0, 0]))
        elif low.any():
            total += np.log(multivariate_normal(cov=left, seed=0, abseps=1e-7, releps=1e-7).cdf(limits))
    return -2 * total


def intercept_minus2ll(table, values, log_density):
    """For a patient intercept alone and any residual, by a fine grid. `log_density` takes a row of errors a level."""
    grid = np.linspace(-8, 8, 641)
    errors = np.log(table.DV.to_numpy()) - design(table) @ coefficients(values)
    by_level = log_density(errors[:, None] - np.sqrt(values["variances.patient.intercept"]) * grid)
    by_patient = np.equal.outer(table.ID.unique(), table.ID.to_numpy()) @ by_level
    return -2 * np.log(np.exp(by_patient) @ norm.pdf(grid) * (grid[1] - grid[0])).sum()
