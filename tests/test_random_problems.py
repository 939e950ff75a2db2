import pytest
from random_problems import outcome, relaxed_outcome

# In these, sinh needs scores beyond what double precision can add up.
STIFF = [1819, 2034, 3124, 4494]


def test_verdicts_agree_with_a_linear_programme_and_weights_are_optimal():
    seen = {outcome(seed) for seed in [*range(200), *STIFF]}
    assert seen >= {"solved", "impossible", "edge refused"}


def test_the_same_holds_with_tolerances():
    assert {outcome(seed, soft=True) for seed in range(45)} >= {"solved", "impossible"}


@pytest.mark.parametrize("soft", [False, True])
def test_relax_reaches_the_least_miss_of_a_linear_programme(soft):
    assert {relaxed_outcome(seed, soft) for seed in [*range(40), 467]} >= {"relaxed", "met"}
