"""The closed forms against a numerical solution of the differential equations."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import odeint

from farm.engine.compartmental.family import FAMILY
from tests.engine.compartmental.cast import dose, level, model, table

# Long enough for the slowest phase of the generated models to forget its start.
STEADY_HOURS = 1200


def integrated(values, doses, times, change=(np.inf, 1.0)):
    """Doses are (start, amount, rate, compartment). At change[0], CL is multiplied by change[1]."""
    volume, q, ka = values["V"], values.get("Q", 0), values.get("KA", 0)
    k12, k21 = q / volume, q / values.get("V2", 1)
    spans = [(start, start + (amount / rate if rate else 0), amount, rate, into) for start, amount, rate, into in doses]
    edges = sorted({*times, *(edge for span in spans for edge in span[:2]), min(change[0], max(times))})
    amounts, found = np.zeros(3), {edges[0]: 0.0}
    for since, until in pairwise(edges):
        rates, k10 = np.zeros(3), values["CL"] / volume * (change[1] if since >= change[0] else 1)
        for start, end, amount, rate, into in spans:
            amounts[into] += amount * (not rate and start == since)
            rates[into] += rate * (start <= since < end)
        matrix = np.array([[-ka, 0, 0], [ka, -k10 - k12, k21], [0, k12, -k21]])
        if until - since > 1e-11:
            solved = odeint(
                lambda x, _, a, b: a @ x + b,
                amounts,
                [0, until - since],
                (matrix, rates),
                rtol=1e-10,
                atol=1e-12,
                mxstep=9000,
            )
            amounts = solved[-1]
        found[until] = amounts[1] / volume
    return np.array([found[time] for time in times])


def written_out(values, rows):
    doses = []
    for row in rows:
        direct, interval = row.get("CMT") == 2, row.get("II", 0)
        lag, share = (0, 1) if direct else (values.get("LAG", 0), values.get("F", 1))
        first = -int(STEADY_HOURS / interval) if row.get("SS") else 0
        for repeat in range(first, row.get("ADDL", 0) + 1):
            into = int(direct or "KA" not in values)
            doses.append((row["TIME"] + repeat * interval + lag, row["AMT"] * share, row.get("RATE", 0), into))
    return doses


def closed_form(values, rows, times, change=(np.inf, 1.0)):
    parameters = {name: repr(value) for name, value in values.items()} | {"CL": f"{values['CL']!r} * KIDNEY"}
    events = [*rows, *([{"TIME": change[0], "EVID": 2, "KIDNEY": change[1]}] if change[0] < np.inf else [])]
    data = table(*map(level, times), *events, {"TIME": -1, "EVID": 2, "KIDNEY": 1})
    return FAMILY.predict(model(parameters), data).population[: len(times)]


@st.composite
def courses(draw):
    values = {"CL": draw(st.floats(3, 30)), "V": draw(st.floats(5, 50))}
    values |= draw(st.one_of(st.just({}), st.fixed_dictionaries({"Q": st.floats(3, 40), "V2": st.floats(2, 50)})))
    optional = {"KA": st.floats(0.05, 20), "LAG": st.floats(0.1, 30), "F": st.floats(0.1, 1)}
    values |= draw(st.fixed_dictionaries({}, optional=optional))
    kinds = {"RATE": st.floats(10, 500), "ADDL": st.integers(0, 4)} | ({"CMT": st.just(2)} if "KA" in values else {})
    cells = st.fixed_dictionaries({"II": st.sampled_from([12, 24])}, optional=kinds)
    rows = draw(
        st.lists(
            st.builds(lambda at, mg, more: dose(at, mg, **more), st.integers(1, 60), st.floats(10, 400), cells),
            min_size=1,
            max_size=4,
        )
    )
    if draw(st.booleans()):
        rows.insert(0, dose(0, draw(st.floats(10, 400)), SS=1, **draw(cells)))
    times = [tenth / 10 + 0.0123 for tenth in draw(st.lists(st.integers(0, 1000), min_size=2, max_size=8))]
    return values, rows, times, (draw(st.integers(1, 80)) + 0.5, draw(st.floats(0.2, 3)))


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(courses())
def test_generated_regimens_agree_with_an_ode_solver(course):
    values, rows, times, change = course
    expected = integrated(values, written_out(values, rows), times, change)
    assert closed_form(values, rows, times, change) == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("gap", [0, 1e-14, 1e-9, 1e-5, 1e-3, 1e-2])
@pytest.mark.parametrize("steady", [0, 1])
def test_absorption_as_fast_as_elimination_takes_the_limit(gap, steady):
    values, rows, times = {"CL": 4.0, "V": 40.0, "KA": 0.1 + gap}, [dose(0, 100, SS=steady, II=12)], [1, 5, 11.9]
    assert closed_form(values, rows, times) == pytest.approx(
        integrated(values, written_out(values, rows), times), rel=1e-7
    )


@pytest.mark.parametrize("lag", [2.0, 12.0, 30.0])
def test_a_level_inside_the_lag_at_steady_state_has_the_earlier_doses(lag):
    values, rows = {"CL": 4.0, "V": 40.0, "KA": 1.0, "LAG": lag}, [dose(0, 100, SS=1, II=12)]
    expected = integrated(values, written_out(values, rows), [1.0, 11.0])
    assert expected.min() > 1
    assert closed_form(values, rows, [1.0, 11.0]) == pytest.approx(expected, rel=1e-7)


def test_a_second_steady_state_adds_to_the_first():
    values = {"CL": 4.0, "V": 40.0, "KA": 1.0}
    rows = [dose(0, 100, SS=1, II=24), dose(10, 300, SS=2, II=24)]
    assert closed_form(values, rows, [12, 23]) == pytest.approx(integrated(values, written_out(values, rows), [12, 23]))


def test_a_constant_infusion_at_steady_state_gives_rate_over_clearance():
    values = {"CL": 4.0, "V": 40.0, "Q": 2.0, "V2": 90.0}
    assert closed_form(values, [dose(0, 0, RATE=80, SS=1)], [1e-9]) == pytest.approx([20])


def test_rate_constants_describe_the_same_body():
    rows, times = [dose(0, 100, RATE=50, II=8, ADDL=2)], [1, 9, 30]
    by_flows = closed_form({"CL": 4.0, "V": 20.0, "Q": 3.0, "V2": 60.0}, rows, times)
    assert closed_form({"CL": 4.0, "V": 20.0, "K12": 0.15, "K21": 0.05}, rows, times) == pytest.approx(by_flows)


@pytest.mark.parametrize("clearance", [1e-12, 1e-6, 1.0, 600.0])
def test_the_exponential_is_exact_from_slow_to_fast(clearance):
    found = closed_form({"CL": clearance, "V": 1.0}, [dose(0, 1, RATE=1)], [1, 2])
    peak = -np.expm1(-clearance) / clearance
    assert found == pytest.approx([peak, peak * np.exp(-clearance)], rel=1e-12, abs=0)
