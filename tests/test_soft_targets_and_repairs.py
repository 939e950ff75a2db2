import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import steelyard
from steelyard import InfeasibleError, calibrate, means, shares, totals

TWINS = pl.DataFrame({"a": list("xxyy"), "b": list("xxyy"), "d": 10.0})


def test_a_target_goes_no_further_than_its_band(survey):
    before = survey.filter(sex="F")["d"].sum()
    for tolerance, expected in [(100, 11_900), ("1%", 11_880), (9000, before)]:
        fit = calibrate(survey, {"sex": {"F": totals(12_000, tolerance=tolerance), "M": "free"}}, weight="d")
        assert fit.targets["after"][0] == pytest.approx(expected)


def test_bands_on_shares_and_means_are_in_their_own_terms(survey):
    targets = {"sex": shares({"F": 60, "M": 40}, tolerance=2), "age": means(35, tolerance=1)}
    targets["tenure"] = means({"own": 20_000, "rent": 3000}, of="spending", tolerance="5%")
    assert calibrate(survey, targets, weight="d").targets["after"][:5].to_list() == pytest.approx(
        [0.58, 0.42, 36, 19_000, 3150]
    )


def test_a_redundant_soft_target_still_binds():
    fit = calibrate(
        TWINS,
        {"a": totals({"x": 30, "y": 20}, tolerance=5), "b": totals({"x": 32, "y": 20}, tolerance=3)},
        weight="d",
    )
    assert_allclose(fit.weights, [14.5, 14.5, 10, 10])


def test_relax_on_the_travel_survey_reaches_the_least_miss(travel):
    fit = calibrate(*travel, weight="household_weight", household="household", bounds=(0.5, 4), relax=True)
    assert (fit.targets["after"] / fit.targets["wanted"] - 1).abs().sum() == pytest.approx(1.643, abs=1e-3)
    assert (fit.ratios.min(), fit.ratios.max()) == (0.5, 4)
    assert "1:other" in fit.targets.filter(status="gave way")["level"]


def test_relax_leaves_a_feasible_problem_unchanged(survey, goals):
    assert np.array_equal(
        calibrate(survey, goals, weight="d", relax=True).weights, calibrate(survey, goals, weight="d").weights
    )


@pytest.mark.parametrize(("priority", "expected"), [(1, [20, 20]), (5, [30, 20]), ("never", [30, 20])])
def test_priority_decides_what_gives_way(priority, expected):
    fit = calibrate(
        TWINS,
        {"a": {"x": 20, "y": 20}, "b": totals({"x": 30, "y": 20}, priority=priority)},
        weight="d",
        relax=True,
    )
    assert_allclose(fit.weights.reshape(2, 2).sum(axis=1), expected)
    assert "1 of 4 targets gave way" in str(fit)


def test_what_never_gives_way_can_still_conflict():
    with pytest.raises(InfeasibleError, match="never give way"):
        calibrate(TWINS, {"a": {"x": 20, "y": 20}}, weight="d", relax=True, population=500, bounds=(0.5, 2))


def test_an_empty_cell_gives_way_under_relax():
    assert calibrate(TWINS, {"a": {"x": 20, "y": 30, "z": 5}}, weight="d", relax=True).targets["status"].to_list() == [
        "met",
        "met",
        "gave way",
    ]


def test_rescaling_is_done_on_request_and_recorded(survey):
    targets = {"sex": {"F": 600, "M": 400}, "tenure": {"own": 550, "rent": 550}}
    fit = calibrate(survey, targets, weight="d", rescale="both", bounds=(0.5, 2))
    assert fit.targets["after"].to_list() == pytest.approx([600, 400, 500, 500])
    assert_allclose(fit.weights / fit.ratios, survey["d"] * 1000 / survey["d"].sum())
    assert [note.kind for note in fit.notes] == ["rescaled", "rescaled"]


def test_merging_equals_recoding_in_every_margin(survey):
    planted = survey.with_columns(w=pl.col("d") * (1 + pl.col("age") / 90))
    recoded = planted.with_columns(pl.col("stratum").replace("e", "n"))
    targets, simpler = (
        steelyard.targets_from(own, ["stratum", "sex:stratum"], weight="w") for own in (planted, recoded)
    )
    fit = calibrate(survey, targets, weight="d", merge={"stratum": ["n", "e"]})
    assert_allclose(fit.weights, calibrate(recoded, simpler, weight="d").weights)
    assert [note.kind for note in fit.notes] == ["merged"]


def test_rows_with_missing_values_keep_their_weighted_share(survey, goals):
    sample = survey.with_columns(
        sex=pl.when(pl.col("age") > 8).then("sex"), income=pl.when(pl.col("psu") != 2).then("income")
    )
    fit = calibrate(sample, goals, weight="d", missing="keep")
    for column in ("sex", "income"):
        lacking = sample[column].is_null().to_numpy()
        assert fit.probabilities[lacking].sum() == pytest.approx(sample["d"].filter(lacking).sum() / sample["d"].sum())
    weighted = sample.with_columns(w=fit.weights)
    assert weighted.filter(sex="F")["w"].sum() / weighted.filter(sex="M")["w"].sum() == pytest.approx(9200 / 8800)
    known = weighted.drop_nulls("income")
    assert np.average(known["income"], weights=known["w"]) == pytest.approx(1.7e8 / 18_000)
    assert [note.kind for note in fit.notes] == ["missing", "missing"]
