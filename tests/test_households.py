import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from steelyard import InputError, calibrate, households, means, shares

TENURE = {"tenure": households({"own": 3500, "rent": 3600})}


@pytest.mark.parametrize("distance", ["person", "household"])
def test_it_is_the_problem_on_household_totals(survey, goals, distance):
    fit = calibrate(survey, goals | TENURE, weight="d", household="hid", household_distance=distance)
    homes = survey.group_by("hid", maintain_order=True).agg(
        pl.first("d", "tenure"),
        pl.sum("income"),
        f=(pl.col("sex") == "F").sum(),
        m=(pl.col("sex") == "M").sum(),
        q=1 / pl.len(),
    )
    targets = {"f": 9200, "m": 8800, "income": 1.7e8, "tenure": {"own": 3500, "rent": 3600}}
    direct = calibrate(homes, targets, weight="d", scale="q" if distance == "person" else None)
    assert_allclose(fit.households["weight"], direct.weights, rtol=1e-9)
    assert_allclose(fit.household_weights, fit.weights)


@pytest.mark.parametrize("identifier", [pl.col("hid"), pl.format("h{}", "hid"), pl.col("hid") * 1.0])
def test_members_need_not_be_side_by_side(survey, goals, identifier):
    weights = calibrate(survey, goals | TENURE, weight="d", household="hid").weights
    order = np.random.default_rng(0).permutation(survey.height)
    shuffled = calibrate(survey.with_columns(hid=identifier)[order], goals | TENURE, weight="d", household="hid")
    assert_allclose(shuffled.weights, weights[order], rtol=1e-10)


def test_unequal_weights_keep_their_proportions_and_their_cap(survey, goals):
    sample = survey.with_columns(own=pl.col("d") * (0.8 + pl.col("age") / 220))
    fit = calibrate(sample, goals | TENURE, weight="own", household="hid", household_weight="d", weight_bounds=(0, 125))
    assert sample.with_columns(g=fit.ratios).group_by("hid").agg(pl.n_unique("g"))["g"].max() == 1
    assert fit.weights.max() == 125
    assert fit.households["weight"].sum() == pytest.approx(7100)
    with pytest.raises(InputError, match="household_weight"):
        calibrate(sample, goals | TENURE, weight="own", household="hid")


def test_a_fault_counts_households_in_every_chunk():
    sample = pl.DataFrame({"hid": np.arange(200_000) // 2, "kind": np.arange(200_000) % 2})
    with pytest.raises(InputError, match="varies within 100,000 households"):
        calibrate(sample, {"kind": households({0: 5, 1: 6})}, household="hid")


def test_household_shares_and_means_refer_to_households(survey, goals):
    sample = survey.with_columns(size=pl.len().over("hid"))
    stated = households({"tenure": shares({"own": 45, "rent": 55}), "size": means(2.5)})
    homes = calibrate(sample, [{"income": goals["income"]}, stated], weight="d", household="hid").households
    count = sample.unique("hid")["d"].sum()
    assert homes["weight"].sum() == pytest.approx(count)
    assert homes["weight"].dot(sample.unique("hid", maintain_order=True)["size"]) == pytest.approx(2.5 * count)


@pytest.mark.parametrize(
    ("targets", "options", "words"),
    [
        ({"sex": households({"F": 3500, "M": 3600})}, {"household": "hid"}, "'sex' varies within"),
        ({"income": households(1e8)}, {"household": "hid"}, "'income' varies within"),
        ({"income": 1e8}, {"household": "hid", "scale": "q"}, "'q' varies within"),
        (TENURE, {}, "Name the column that identifies them"),
    ],
)
def test_what_a_household_must_share_is_refused_if_it_varies(survey, targets, options, words):
    with pytest.raises(InputError, match=words):
        calibrate(survey, targets, weight="d", **options)
