"""Are the bedside's chances calibrated? python -m tests.benchmarks.compartmental_trial [--patients N]

Simulated patients take vancomycin, have a trough on days 2, 3 and 4, and get the dose most likely to give an AUC of 400
to 600. Their truth comes from matrix exponentials, not from the engine. In routine care, clearance halves or doubles
along the way in 1 patient in 8, 3% of samples are drawn at the peak, and 1% are contaminated from the line.
"""

import argparse

import numpy as np

from farm.engine.compartmental.family import FAMILY
from farm.engine.regimen import Regimen
from tests.engine.compartmental.cast import VANCOMYCIN, changed, dose, level, table

CHOICES = [Regimen((amount,), (0,), 12, 1) for amount in range(125, 3001, 125)]
TROUGH_HOURS = (36, 60, 84)


def hourly(clearance, volume, peripheral, q):
    """One hour's step of the amounts, and what an infusion of 1 mg/h adds in it."""
    rates = np.array([[-(clearance + q) / volume, q / peripheral], [q / volume, -q / peripheral]])
    values, vectors = np.linalg.eig(rates)
    step = vectors * np.exp(values) @ np.linalg.inv(vectors)
    return step, np.linalg.solve(rates, step - np.eye(2))[:, 0]


def patient(rng, routine):
    """The record, and the true clearance at its end."""
    weight, kidneys = rng.uniform(50, 110), rng.uniform(30, 130)
    typical = np.array([2.99 * (1 + 0.0154 * (kidneys - 66)), 0.675 * weight, 0.732 * weight, 2.28])
    own = typical * np.exp(rng.normal(0, [0.27, 0.15, 1.3, 0.49]))
    turning = rng.integers(36, 84) if routine and rng.random() < 1 / 8 else None
    (step, gain), amounts, curve = hourly(*own), np.zeros(2), [0.0]
    for hour in range(84):
        if hour == turning:
            own[0] *= rng.choice([0.5, 2])
            step, gain = hourly(*own)
        amounts = step @ amounts + gain * 1000 * (hour % 12 == 0)
        curve.append(amounts[0] / own[1])
    rows = [dose(0, 1000, RATE=1000, II=12, ADDL=6)]
    for hour in TROUGH_HOURS:
        fault = rng.choice(3, p=[0.96, 0.03, 0.01]) if routine else 0
        true = (curve[hour], curve[hour - 11], curve[hour] + rng.uniform(20, 100))[fault]
        found = true + rng.normal() * np.hypot(1.6, 0.15 * true)
        rows.append(level(hour, max(found, 2), CENS=int(found < 2)))
    return table(*rows, level(84), WT=weight, CRCL=kidneys, CONFIRMED=1), own[0]


def outcomes(patients, routine, safeguards):
    """For each patient who was advised: the chance given, the true AUC, and its place in the forecast."""
    rng, given, found = np.random.default_rng(0), changed(VANCOMYCIN, safeguards=safeguards), []
    for _ in range(patients):
        record, clearance = patient(rng, routine)
        if (posterior := FAMILY.posterior(given, record)).converged:
            forecast = posterior.forecast(CHOICES, "auc24")
            chances = forecast.below(600) - forecast.below(400)
            best = np.argmax(chances)
            auc = CHOICES[best].daily_mg / clearance
            found.append((chances[best], auc, forecast.below(auc)[best]))
    return np.transpose(found)


def trial(patients, routine, safeguards):
    chance, auc, place = outcomes(patients, routine, safeguards)
    return {
        "withheld": 1 - len(auc) / patients,
        "chance given": chance.mean(),
        "in the window": np.mean((auc >= 400) & (auc < 600)),
        "50% interval covers": np.mean(np.abs(place - 0.5) < 0.25),
        "90% interval covers": np.mean(np.abs(place - 0.5) < 0.45),
        "AUC under 250": np.mean(auc < 250),
        "AUC over 800": np.mean(auc > 800),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=2000)
    count = parser.parse_args().patients
    arms = {
        (routine, guarded): trial(count, routine, guarded) for routine in (False, True) for guarded in (False, True)
    }
    print(
        "| Data | Safeguards | "
        + " | ".join(name[0].upper() + name[1:] for name in arms[True, True])
        + " |\n"
        + "|---" * 9
        + "|"
    )
    for (routine, guarded), shares in arms.items():
        names = "Routine" if routine else "As the model says", "on" if guarded else "off"
        print("| " + " | ".join([*names, *(f"{share:.1%}" for share in shares.values())]) + " |")
