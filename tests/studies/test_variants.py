import tracemalloc

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy.linalg import solve_triangular
from scipy.optimize import minimize_scalar
from statsmodels.stats.multitest import multipletests

from farm.engine import families
from farm.engine.errors import ModelError, Refusal
from farm.studies.variants.findings import MEETS, combine_variants, judge
from farm.studies.variants.screen import Screen, screen_variants, variants_part
from farm.studies.variants.tally import Part
from farm.tables.genotypes import Variants
from tests.studies.simulated import TERMS, care, dataset, genotyped, genotypes, infusions, model, notes, people

TEXTBOOK = model(safeguards=False)
LEVELS, IDS, CHUNK = genotyped()


def results(given, levels, chunk, ids=IDS, **options):
    return {one.name: one for one in Screen(given, dataset(levels), ids, **options).run([chunk]).tally.strongest}


def verdicts(report):
    return {row["Variant"]: row["Verdict"] for row in report.table("Criteria").records()}


def with_variant(levels, copies):
    return levels.assign(G=levels.ID.map(dict(zip(IDS, copies.astype(float), strict=True))))


def test_each_refit_is_that_of_statsmodels_with_missing_calls_at_the_mean():
    dosages = CHUNK.dosages[:2].copy()
    dosages[:, ::17] = np.nan
    found = results(TEXTBOOK, LEVELS, Variants(["a", "b"], dosages[:, ::-1]), IDS[::-1])
    formula = "np.log(DV) ~ np.log(DOSE) + SMOKER + MALE"
    null = smf.mixedlm(formula, LEVELS, groups="ID").fit(reml=False)
    for name, copies in zip("ab", dosages, strict=True):
        table = with_variant(LEVELS, np.nan_to_num(copies, nan=np.nanmean(copies)))
        peer, one = smf.mixedlm(f"{formula} + G", table, groups="ID").fit(reml=False), found[name]
        assert one.statistic == pytest.approx(2 * (peer.llf - null.llf), abs=1e-4)
        expected = (peer.params["G"], peer.bse["G"], peer.cov_re.iloc[0, 0], peer.scale)
        assert (one.effect, one.se, one.patient_variance, one.residual_variance) == pytest.approx(expected, rel=2e-3)


def test_with_sites_and_a_held_term_it_is_the_dense_fit_at_the_held_site_variance():
    site = LEVELS.ID.str.removeprefix("patient-").astype(int) % 12
    levels = LEVELS.assign(SITE=site, DV=LEVELS.DV * np.exp(np.random.default_rng(0).normal(0, 0.3, 12)[site]))
    random = {"patient": {"variances": {"intercept": 0.1}}, "site": {"variances": {"intercept": 0.1}}}
    keys = {"safeguards": False, "method": "ml", "random": random, "fixed": {"dose": {"value": 0.9, "hold": True}}}
    one = results(model(**keys), levels, CHUNK)["rs0"]
    data = dataset(with_variant(levels, CHUNK.dosages[0]))
    null, full = (families.fit(model(**keys, terms=terms), data) for terms in (TERMS, TERMS | {"g": "G"}))
    ratio = null.model.site_variance / null.model.residual.log**2
    terms = np.column_stack([np.ones(len(data)), *map(data.column, ("SMOKER", "MALE", "G"))])
    outcome = np.log(data.column("DV")) - 0.9 * np.log(data.column("DOSE") / 300)
    shared = np.eye(len(data)) + ratio * np.equal.outer(data.site, data.site)

    def dense(patient_ratio):
        root = np.linalg.cholesky(shared + patient_ratio * np.equal.outer(data.patient, data.patient))
        weights, squares, *_ = np.linalg.lstsq(*(solve_triangular(root, one, lower=True) for one in (terms, outcome)))
        return len(data) * np.log(squares[0]) + 2 * np.log(root.diagonal()).sum(), weights[-1]

    best = minimize_scalar(lambda at: dense(at)[0], bounds=(1, 5)).x
    assert (one.effect, one.patient_variance / one.residual_variance) == pytest.approx((dense(best)[1], best), rel=1e-5)
    # Holding a variance can only lose likelihood.
    assert one.statistic < null.minus2ll - full.minus2ll
    assert one.refit.effect == pytest.approx(full.estimates["fixed.g"].estimate)


def test_a_variant_that_explains_all_the_variation_between_patients():
    rng = np.random.default_rng(4)
    levels = care(rng, people(rng, 300), 1.5 * CHUNK.dosages[0], 900)
    one = results(TEXTBOOK, levels, CHUNK)["rs0"]
    fit = families.fit(
        model(safeguards=False, method="ml", terms=TERMS | {"g": "G"}), dataset(with_variant(levels, CHUNK.dosages[0]))
    )
    assert one.patient_variance == pytest.approx(fit.estimates["variances.patient.intercept"].estimate, abs=1e-5)
    assert one.se == pytest.approx(fit.estimates["fixed.g"].se, rel=1e-3)


def test_on_routine_data_the_effect_is_whole_and_chance_has_its_rate():
    levels, ids, chunk = genotyped(patients=1000, variants=1000, routine=True)
    levels = levels.assign(CENS=1.0 * (levels.DV < 150), DV=np.maximum(levels.DV, 150))
    found = results(model(), levels, chunk, ids)
    planted = found.pop("rs0")
    assert abs(planted.effect - 0.4) < 2.5 * planted.se
    assert results(TEXTBOOK, levels, chunk, ids)["rs0"].effect < 0.3
    assert np.mean([one.p < 0.05 for one in found.values()]) == pytest.approx(0.05, abs=0.02)


def test_a_variant_that_lowers_levels_steeply_is_not_taken_for_missed_doses():
    levels, ids, chunk = genotyped(patients=4000, variants=1, effect=-0.9, routine=True)
    row = screen_variants(model(), dataset(levels), ids, [chunk]).table("Effects").records()[0]
    assert row["Change in level"].low < 100 * np.expm1(-0.9) < row["Change in level"].high


def test_a_few_extreme_patients_pass_the_plain_test_and_fail_the_second_criterion():
    extreme = LEVELS.ID.isin(IDS[:3])
    dosages = np.array([CHUNK.dosages[0], np.arange(300) < 10])
    levels = LEVELS.assign(DV=LEVELS.DV * np.where(extreme, 25, 1))
    report = screen_variants(TEXTBOOK, dataset(levels), IDS, [Variants(["true", "lucky"], dosages)])
    assert verdicts(report) == {"true": MEETS, "lucky": "fails 2"}


def test_an_effect_seen_only_in_single_levels_fails_the_third():
    rng = np.random.default_rng(0)
    patients, copies = people(rng, 600), rng.binomial(2, 0.4, 600)
    single = np.arange(600) < 400
    levels = care(rng, patients, rng.normal(0, 0.15, 600) + (0.2 + 0.4 * single) * (copies - 0.8), 3000)
    levels = levels[~levels.ID.isin(patients.ID[single]) | (levels.TIME == 0)]
    report = screen_variants(TEXTBOOK, dataset(levels), list(patients.ID), [Variants(["odd"], copies[None])])
    assert verdicts(report) == {"odd": "fails 3"}


def test_ancestry_is_adjusted_for():
    rng = np.random.default_rng(0)
    patients = people(rng, 300).assign(PC1=rng.integers(2, size=300), PC2=np.nan)
    levels = dataset(care(rng, patients, rng.normal(0, 0.3, 300) + 0.6 * patients.PC1.to_numpy(), 900))
    marker = Variants(["marker"], rng.binomial(2, 0.1 + 0.6 * patients.PC1.to_numpy())[None])
    assert verdicts(screen_variants(TEXTBOOK, levels, IDS, [marker])) == {"marker": MEETS}
    report = screen_variants(TEXTBOOK, levels, IDS, [marker], adjust=["pc1", "PC2", "MALE"])
    assert verdicts(report) == {"marker": "fails 1"}
    assert "PC2 was set aside: it is missing" in notes(report)
    assert "MALE was set aside" in notes(report)


def test_holm_is_that_of_statsmodels():
    judged = judge(Screen(TEXTBOOK, dataset(LEVELS), IDS).run([CHUNK]).tally, 0.05)
    expected = multipletests([one.variant.p for one in judged], method="holm")[1]
    assert [one.adjusted for one in judged] == pytest.approx(expected, abs=0)


def test_bad_variants_are_named_and_the_rest_goes_on():
    good, number = CHUNK.dosages[0], np.arange(300)
    rows = {
        "good": good,
        "nobody": 0 * good,
        "rare": number < 4,
        "gaps": np.where(number < 100, np.nan, good),
        "empty": np.nan * good,
        "wild": np.where(number == 5, np.inf, good),
        "male": LEVELS.groupby("ID").MALE.first()[IDS],
    }
    report = screen_variants(
        TEXTBOOK, dataset(LEVELS), IDS, [Variants(list(rows), np.array(list(rows.values()), float))]
    )
    assert verdicts(report) == {"good": MEETS}
    for words in ("everyone: nobody.", "apart: rare.", "patients: empty, gaps.", "genotype: wild.", "already: male."):
        assert words in notes(report)


def test_the_result_does_not_depend_on_the_split():
    dosages = genotypes(np.random.default_rng(1), 1500, 300, least=0.0)
    names, data = [f"v{number}" for number in range(1500)], dataset(LEVELS)
    whole = screen_variants(TEXTBOOK, data, IDS, [Variants(names, dosages)])
    parts = [variants_part(TEXTBOOK, data, IDS, [Variants(names[k::3], dosages[k::3])], k, 3) for k in (2, 0, 1)]
    parts = [Part.model_validate_json(part.model_dump_json()) for part in parts]
    joined = combine_variants([*parts, parts[1]])
    assert (joined.counts, joined.notes, joined.plots[1]) == (whole.counts, whole.notes, whole.plots[1])
    for ours, theirs in zip(joined.table("Criteria").rows, whole.table("Criteria").rows, strict=True):
        assert (ours[0], ours[-1]) == (theirs[0], theirs[-1])
        assert ours[1:-1] == pytest.approx(theirs[1:-1], rel=1e-8)
    with pytest.raises(Refusal, match="missing"):
        combine_variants(parts[:2])


def test_memory_does_not_grow_with_the_variants():
    screen, dosages = Screen(TEXTBOOK, dataset(LEVELS), IDS), genotypes(np.random.default_rng(1), 1000, 300)

    def peak(chunks):
        tracemalloc.start()
        screen.run(Variants([f"{chunk}-{at}" for at in range(1000)], dosages.copy()) for chunk in range(chunks))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(10) < 1.05 * peak(3)


def test_what_cannot_be_screened_is_refused():
    given, events = infusions()
    with pytest.raises(ModelError, match="log-linear"):
        screen_variants(given, dataset(events), IDS, [CHUNK])
    with pytest.raises(Refusal, match="ids match as text"):
        screen_variants(TEXTBOOK, dataset(LEVELS), [name.upper() for name in IDS], [CHUNK])
    with pytest.raises(Refusal, match="a column for each id"):
        screen_variants(TEXTBOOK, dataset(LEVELS), IDS[1:], [CHUNK])
