import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import steelyard
from steelyard import calibrate

CURVES = {
    "entropy": np.exp,
    "likelihood": lambda u: 1 / (1 - u),
    "linear": lambda u: 1 + u,
    "sinh": lambda u: (np.arcsinh(2 * u) + np.sqrt(np.arcsinh(2 * u) ** 2 + 4)) / 2,
    "logit": lambda u: (0.5 * 1 + 2 * 0.5 * np.exp(3 * u)) / (1 + 0.5 * np.exp(3 * u)),
}


def totals_under(sample, weights, margins, amounts=()):
    return steelyard.targets_from(sample.with_columns(w=weights), margins, amounts=amounts, weight="w")


def test_the_calmar_manuals_example():
    sample = pl.DataFrame(
        {
            "x": [1, 5, 5, 5, 5, 1, 5, 5],
            "y": list("fffhhhfh"),
            "z": [1, 1, 3, 2, 2, 2, 2, 2],
            "d": [10, 11, 13, 7, 8, 8, 9, 14],
        }
    )
    fit = calibrate(sample, {"x": {1: 20, 5: 60}, "y": {"f": 30, "h": 50}, "z": 140}, weight="d", method="raking")
    assert_allclose(fit.ratios, [1.01683, 1.14602, 0.21342, 1.38511, 1.38511, 1.22897, 0.49456, 1.38511], atol=1e-5)


@pytest.mark.parametrize("method", CURVES)
@pytest.mark.parametrize("scale", [None, "q"])
def test_planted_weights_are_recovered_and_the_multipliers_rebuild_them(survey, method, scale):
    gain = survey["q"].to_numpy() if scale else 1
    scores = 0.1 * (survey["sex"] == "F").to_numpy() - 0.15 * (survey["stratum"] == "n").to_numpy()
    sample = survey.with_columns(year=2000 + pl.col("age") / 10)
    scores = scores + 0.02 * (sample["year"].to_numpy() - 2004)
    planted = sample["d"].to_numpy() * CURVES[method](gain * scores)
    bounds = (0.5, 2) if method == "logit" else None
    fit = calibrate(
        sample,
        totals_under(sample, planted, ["sex", "stratum"], "year"),
        weight="d",
        method=method,
        bounds=bounds,
        scale=scale,
    )
    assert_allclose(fit.weights, planted, rtol=1e-8)
    assert fit.probabilities.sum() == pytest.approx(1)

    columns = [
        sample[v] if level is None else sample[v] == level
        for v, level in fit.targets.select("variable", "level").rows()
    ]
    rebuilt = np.column_stack(columns) @ fit.targets["multiplier"].to_numpy()
    assert_allclose(CURVES[method](gain * rebuilt), fit.ratios, rtol=1e-8)


def test_multipliers_do_not_depend_on_the_order_of_redundant_targets(survey):
    targets = totals_under(survey, survey["d"] * (1 + survey["age"] / 90), ["sex", "stratum", "sex:tenure"])
    forward, backward = (
        calibrate(survey, own, weight="d").targets["multiplier"] for own in (targets, targets.reverse())
    )
    assert_allclose(forward, backward.reverse(), atol=1e-7)


def test_weights_do_not_depend_on_row_order_split_rows_units_or_repeats(survey, goals):
    weights = calibrate(survey, goals, weight="d").weights
    order = np.random.default_rng(0).permutation(survey.height)
    assert_allclose(calibrate(survey[order], goals, weight="d").weights, weights[order], rtol=1e-11)
    halves = pl.concat([survey.with_columns(d=pl.col("d") * part) for part in (0.25, 0.75)])
    assert_allclose(calibrate(halves, goals, weight="d").weights.reshape(2, -1).sum(axis=0), weights, rtol=1e-10)
    for unit, origin in [(1e-9, 0), (1e12, 0), (1, 1e8)]:
        moved = survey.with_columns(pl.col("income") * unit + origin)
        assert_allclose(
            calibrate(moved, goals | {"income": 1.7e8 * unit + 18000 * origin}, weight="d").weights,
            weights,
            rtol=1e-9,
        )
    twins = survey.with_columns(gender="sex", cents=pl.col("income") * 100, one=1)
    repeated = goals | {"gender": goals["sex"], "cents": 1.7e10, "one": 18000}
    assert_allclose(calibrate(twins, repeated, weight="d").weights, weights, rtol=1e-9)


@pytest.mark.parametrize("method", ["entropy", "likelihood", "linear"])
@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_design_weights_far_from_the_population_are_no_obstacle(survey, goals, method, factor):
    far = calibrate(survey.with_columns(pl.col("d") * factor), goals, weight="d", method=method)
    assert_allclose(far.weights, calibrate(survey, goals, weight="d", method=method).weights, rtol=1e-7)


def test_a_large_sample_gives_the_same_weights_on_any_number_of_threads(monkeypatch):
    rng = np.random.default_rng(1)
    sample = pl.DataFrame(
        {name: rng.integers(size, size=420_000) for name, size in zip("abc", (30, 21, 40), strict=True)}
    )
    planted = np.exp(sample["a"].to_numpy() / 30 - (sample["c"].to_numpy() % 3) / 4)
    targets, found = totals_under(sample, planted, ["a", "b", "c"]), []
    for threads in "13":
        monkeypatch.setenv("STEELYARD_THREADS", threads)
        found.append(calibrate(sample, targets).weights)
    assert_allclose(*found, rtol=1e-12)
    assert_allclose(found[0], planted, rtol=1e-9)


@pytest.mark.parametrize(
    ("kind", "make"), [(pd.DataFrame, "to_pandas"), (pa.Table, "to_arrow"), (pl.DataFrame, "lazy")]
)
def test_tables_come_back_in_the_callers_kind(survey, goals, kind, make):
    fit = calibrate(getattr(survey, make)(), goals, weight="d", household="hid")
    assert_allclose(fit.weights, calibrate(survey, goals, weight="d", household="hid").weights)
    assert all(
        isinstance(table, kind) for table in (fit.targets, fit.households, fit.costs(), fit.estimate(mean="age"))
    )


@pytest.mark.parametrize("dtype", ["category", "object", "string[python]"])
def test_pandas_columns_of_any_type_and_index(survey, goals, dtype):
    frame = (
        survey.to_pandas()
        .astype({"sex": dtype, "income": "Float64", "hid": "Int64"})
        .set_axis(range(survey.height, 0, -1))
    )
    targets = pd.DataFrame(
        {"variable": ["sex", "sex", "income"], "level": ["F", "M", None], "total": [9200, 8800, 1.7e8]}
    )
    expected = calibrate(survey, goals, weight="d", household="hid").weights
    assert_allclose(calibrate(frame, targets, weight=frame["d"], household="hid").weights, expected)


@pytest.mark.parametrize("make", [np.asarray, sparse.csr_array, sparse.csc_matrix])
def test_a_matrix_of_auxiliaries_is_taken_directly(survey, goals, make):
    matrix = np.column_stack([survey["sex"] == "F", survey["sex"] == "M", survey["income"]])
    fit = calibrate(make(matrix), [9200, 8800, 1.7e8], weight=survey["d"].to_numpy())
    assert_allclose(fit.weights, calibrate(survey, goals, weight="d").weights, rtol=1e-9)
    assert fit.to_dict()["status"] == "met"


def test_bounds_hold_on_one_side_and_on_the_weight(survey, goals):
    goals = goals | {"income": 2e8}
    free = calibrate(survey, goals, weight="d")
    upper, cap = free.ratios.max() * 0.95, free.weights.max() * 0.9
    assert calibrate(survey, goals, weight="d", bounds=(None, upper)).ratios.max() == upper
    capped = calibrate(survey, goals, weight="d", weight_bounds=(None, cap))
    assert capped.weights.max() == cap
    assert capped.weights @ survey["income"].to_numpy() == pytest.approx(2e8, rel=1e-10)


def test_rows_without_design_weight_may_hold_anything(survey, goals):
    blank = survey.head(2).with_columns(d=0.0, sex=pl.Series([None, "other"]), income=pl.lit(None, pl.Float64))
    fit = calibrate(pl.concat([blank, survey]), goals, weight="d", bounds=(0.5, 2), weight_bounds=(1, None))
    assert (fit.weights[:2] == 0).all()
    assert np.isnan(fit.ratios[:2]).all()


def test_negative_linear_weights_are_reported(survey, goals):
    with pytest.warns(steelyard.NegativeWeightsWarning, match="negative"):
        fit = calibrate(survey, goals | {"income": 0.5e8}, weight="d", method="linear")
    assert str(fit).splitlines()[1].startswith(f"WARNING: {(fit.weights < 0).sum()} weights are negative")


def test_a_fit_can_be_sent_to_another_process(survey, goals):
    fit = calibrate(survey, goals, weight="d", bounds=(0.5, 2), missing="keep")
    assert pickle.loads(pickle.dumps(fit)).targets.equals(fit.targets)


def test_the_summary_has_the_targets_and_kishs_figures(survey, goals):
    fit = calibrate(survey, goals, weight="d")
    size = fit.weights.sum() ** 2 / (fit.weights**2).sum()
    assert (fit.effective_sample_size, fit.design_effect) == pytest.approx((size, survey.height / size))
    before = survey.filter(sex="F")["d"].sum()
    assert fit.targets.row(0, named=True)["before"] == pytest.approx(before)
    assert all(text in str(fit) for text in ("All 3 targets are met", f"{before:,.0f}", f"{size:.0f}", "Ratios"))
    assert "sex = F" in fit._repr_html_()
