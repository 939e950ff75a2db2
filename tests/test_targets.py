import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import steelyard
from steelyard import InputError, calibrate, means, shares, totals


def table(*lines):
    return pl.read_csv("\n".join(lines).encode(), infer_schema=False)


def reached(sample, fit, chosen=True, of=None):
    return (
        sample.with_columns(w=fit.weights).filter(chosen).select((pl.col("w") * (pl.col(of) if of else 1)).sum()).item()
    )


@pytest.mark.parametrize("typed", [("0.51", "0.49"), ("51", "49"), ("51%", "49 %"), ("51%", "0.49"), ("51", "free")])
def test_shares_are_fractions_or_percentages(survey, typed):
    targets = table("variable,level,share", f"sex,F,{typed[0]}", f"sex,M,{typed[1]}")
    for population, expected in [(None, survey["d"].sum()), (20_000, 20_000)]:
        fit = calibrate(survey, targets, weight="d", population=population)
        assert (fit.weights.sum(), reached(survey, fit, pl.col("sex") == "F")) == pytest.approx(
            (expected, 0.51 * expected)
        )


def test_shares_and_means_take_their_population_from_a_complete_margin(survey):
    fit = calibrate(
        survey,
        {"sex": {"F": 9200, "M": 8800}, "tenure": shares({"own": 0.4, "rent": 0.6}), "age": means(40)},
        weight="d",
    )
    assert (reached(survey, fit, pl.col("tenure") == "own"), reached(survey, fit, of="age")) == pytest.approx(
        (7200, 720_000)
    )
    assert fit.targets["after"].to_list() == pytest.approx([9200, 8800, 0.4, 0.6, 40])


def test_rounded_shares_are_normalised_and_the_result_says_so(survey):
    fit = calibrate(survey, {"sex": shares({"F": 50.7, "M": 49.2})})
    assert reached(survey, fit, pl.col("sex") == "F") == pytest.approx(survey.height * 50.7 / 99.9)
    assert "added up to 99.9%" in str(fit)
    for wrong in ({"F": 50.7, "M": 49.0}, {"F": 0.5, "M": 0.4}):
        with pytest.raises(InputError, match="no rounding"):
            calibrate(survey, {"sex": shares(wrong)})


@pytest.mark.parametrize(
    ("more", "population", "sizes"),
    [
        ({}, None, None),
        ({"tenure": {"own": 7000, "rent": 11_000}}, None, [7000, 11_000]),
        ({"tenure": shares({"own": 25, "rent": 75})}, 1000, [250, 750]),
    ],
)
def test_shares_within_groups_keep_each_groups_size(survey, more, population, sizes):
    within = shares({("own", "F"): 60, ("own", "M"): 40, ("rent", "F"): 45, ("rent", "M"): 55}, within="tenure")
    fit = calibrate(survey, {("tenure", "sex"): within} | more, weight="d", population=population)
    sizes = sizes or [survey.filter(tenure=level)["d"].sum() for level in ("own", "rent")]
    women = [reached(survey, fit, (pl.col("tenure") == level) & (pl.col("sex") == "F")) for level in ("own", "rent")]
    assert [*women, fit.weights.sum()] == pytest.approx([0.6 * sizes[0], 0.45 * sizes[1], sum(sizes)])


def test_amounts_and_means_within_levels(survey):
    sample = survey.with_columns(income=pl.when(pl.col("tenure") == "own").then("income"))
    fit = calibrate(
        sample, {"tenure": totals({"own": 8e7}, of="income"), "sex": means({"F": 47}, of="age")}, weight="d"
    )
    women = pl.col("sex") == "F"
    assert reached(sample, fit, of="income") == pytest.approx(8e7)
    assert reached(sample, fit, women, "age") / reached(sample, fit, women) == pytest.approx(47)
    with pytest.raises(InputError, match="covers rows where 'income' is missing"):
        calibrate(sample, {"tenure": totals({"rent": 8e7}, of="income")}, weight="d")


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["F ", "m", "F "], ["f", " M"]),
        ([1, 2, 1], ["01", "2.0"]),
        ([1.0, 2.5, 1.0], ["1", "2.50"]),
        (np.float32([0.1, 2, 0.1]), ["0.1", "2"]),
        (["01", "1", "01"], ["01", "1"]),
        (["NA", "x", "NA"], ["NA", "x"]),
        ([None, "x", "NA"], ["NA", "x"]),
        ([True, False, True], ["TRUE", "false"]),
        (["a|b", "a", "a|b"], ["a|b", "a"]),
        (["a", "c", "b"], ["a|b", "c"]),
        (["e\u0301", "x", "é"], ["é", "x"]),
        ([15.9, 16, 0], ["0-15", "16+"]),
        (["9.5", "10", "-3"], ["<10", "[10, 20)"]),
        ([3, 70, 17], ["under 18", "18 and over"]),
    ],
)
def test_levels_match_by_label(values, levels):
    fit = calibrate(pl.DataFrame({"v": values}), {"V": dict(zip(levels, [8, 3], strict=True))})
    assert_allclose(fit.weights, [4, 3, 4])


def test_crossed_labels_may_contain_colons():
    sample = pl.DataFrame({"time": ["8:00", "9:30", "8:00"], "day": ["mon", "mon", "tue"]})
    assert_allclose(calibrate(sample, {"time:day": {"8:00:mon": 2, "9:30:mon": 3, "8:00:tue": 4}}).weights, [2, 3, 4])
    with pytest.raises(InputError, match="join to the same label"):
        calibrate(pl.DataFrame({"a": ["x:y", "x"], "b": ["z", "y:z"]}), {"a:b": {"x:y:z": 5}})


def test_one_amount_can_be_banded_in_two_ways_and_used_as_it_is(survey):
    planted = survey.with_columns(w=pl.col("d") * (1 + pl.col("age") / 200))
    fine = steelyard.targets_from(
        planted, "age", amounts="age", weight="w", bands={"age": ["0-17", "18-39", "40-64", "65+"]}
    )
    coarse = steelyard.targets_from(planted, "age:sex", weight="w", bands={"age": ["0-49", "50+"]})
    fit = calibrate(survey, pl.concat([fine, coarse]), weight="d")
    chosen = (pl.col("age") >= 50) & (pl.col("sex") == "M")
    assert reached(survey, fit, chosen) == pytest.approx(planted.filter(chosen)["w"].sum())


def test_targets_may_use_codes_or_labels():
    sample, words = pl.DataFrame({"sex": [1.0, 2.0]}), {"sex": {1.0: "Male", 2.0: "Female"}}
    for levels in ({"female": 3, "male": 4}, {2: 3, 1: 4}):
        assert_allclose(calibrate(sample, {"sex": levels}, value_labels=words).weights, [4, 3])
    with pytest.raises(InputError, match="both its codes and its labels"):
        calibrate(sample, {"sex": {1: 3, 2: 4}}, value_labels={"sex": {1: "2", 2: "1"}})


def test_a_dict_that_could_be_percentages_needs_a_word(survey):
    margins = {"sex": {"F": 51, "M": 49}}
    with pytest.raises(InputError, match="shares or totals"):
        calibrate(survey, margins)
    assert calibrate(survey, totals(margins)).weights.sum() == pytest.approx(100)
    assert calibrate(survey, shares(margins)).weights.mean() == pytest.approx(1)


def test_a_template_lists_every_level_and_is_refused_until_it_is_filled_in(survey):
    blank = steelyard.template(survey, ["sex", "psu"], household_margins="tenure", weight="d", household="hid")
    assert set(steelyard.template(survey.select("sex", "income", "d"), weight="d")["variable"]) == {"sex"}
    assert blank["level"].to_list() == ["F", "M", *"123456", "own", "rent"]
    assert blank["respondents"][-2:].sum() == survey["hid"].n_unique()
    assert blank["present_share"][0] == pytest.approx(survey.filter(sex="F")["d"].sum() / survey["d"].sum())
    with pytest.raises(InputError, match="has no value"):
        calibrate(survey, blank, weight="d", household="hid")
    assert_allclose(calibrate(survey, blank.with_columns(share="present_share"), weight="d", household="hid").ratios, 1)
