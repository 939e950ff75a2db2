"""Changes that make an impossible problem possible. Each is tried before it is offered."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ..core.clock import OutOfTimeError, time_left, time_limit
from ..errors import InputError, Repair
from ..fitting.attempts import Calibration, attempt, relax
from ..phrases import apart, counted, listed, number
from ..problem.constraints import Role
from ..problem.job import Job
from ..problem.options import UNLIMITED, as_pair
from ..problem.posing import Problem
from ..tables.bands import parse_band
from .conflicts import Finding, find_conflicts
from .limits import LimitSearch
from .siblings import Siblings

MOST_MERGES = 12


def find_repairs(job: Job, problem: Problem, findings: list[Finding]) -> list[Repair]:
    """Must run under a time limit, which the searches share."""
    searches = [(0.3, _rescaled), (0.55, _widened), (0.6, _relaxed), (1.0, _merged)]
    repairs: list[Repair] = []
    for share, search in searches:
        with suppress(OutOfTimeError), time_limit(share * time_left()):
            for repair in search(job, problem, findings):
                repairs.append(repair)
    return repairs


def _rescaled(job: Job, problem: Problem, findings: list[Finding]) -> Iterator[Repair]:
    constraints, options = problem.constraints, problem.options
    if not constraints.population or options.bounds == UNLIMITED or not options.weight:
        return
    household = min(constraints.population)
    population, design = constraints.population[household], problem.before[constraints.sizes[household]]
    if abs(math.log(population / design)) > 0.02:
        rescale = "both" if options.rescale else "design"
        changed = job.with_options(rescale=rescale).problem()
        if not changed.limit_faults() and isinstance(attempt(changed), Calibration):
            message = (
                f"Set rescale to '{rescale}'. The design weights add up to {number(design)} and the population is "
                f"{number(population)}, so the bounds are spent on that gap."
            )
            yield Repair("rescale", message, {"rescale": rescale})


def _widened(job: Job, problem: Problem, findings: list[Finding]) -> Iterator[Repair]:
    if any(finding.conflict.kind != "bounds" for finding in findings):
        return
    for option in ("bounds", "weight_bounds"):
        if getattr(problem.options, option) != UNLIMITED:
            for limits in LimitSearch(problem, option).widened():
                lower, upper = ("none" if x is None else number(x, 8) for x in as_pair(limits))
                message = f"Widen {option} to {lower} and {upper}."
                yield Repair(option, message, {option: as_pair(limits)})


def _relaxed(job: Job, problem: Problem, findings: list[Finding]) -> Iterator[Repair]:
    if problem.options.relax:
        return
    result = relax(job.with_options(relax=True).problem())
    if not isinstance(result, Calibration) or not result.gave_way.any():
        return
    changed = np.flatnonzero(result.gave_way)
    changed = changed[np.argsort(-result.misses[changed])].tolist()
    changes = tuple((result.problem.named(column), float(result.after[column])) for column in changed)
    # Only the margins at fault are named, so that the message blames no others.
    at_fault = {target.variable for finding in findings for target in finding.conflict.targets}
    named = ["{} from {} to {}".format(t.name, *apart(t.wanted, to)) for t, to in changes if t.variable in at_fault][:3]
    others = [counted(len(changes) - len(named), "other target")] * (len(changes) > len(named))
    yield Repair(
        "relax",
        f"Set relax, for the least change to the targets: {'; '.join(named + others)}.",
        {"relax": True},
        changes,
    )


def _merged(job: Job, problem: Problem, findings: list[Finding]) -> Iterator[Repair]:
    merges = {variable: list(groups) for variable, groups in problem.options.merge.items()}
    made: list[tuple[str, str]] = []
    while findings and len(made) < MOST_MERGES:
        siblings, taken = Siblings(problem.constraints).group, set[int]()
        for finding in findings[:MOST_MERGES]:
            pair = _pair_to_merge(problem, finding, siblings)
            if pair is None:
                return
            if taken.isdisjoint(pair):
                taken.update(pair)
                variable, levels = (
                    problem.constraints.variable[pair[0]],
                    [str(problem.constraints.level[c]) for c in pair],
                )
                merges.setdefault(variable, []).append(levels)
                made.append((variable, f"{levels[0]} with {levels[1]}"))
        try:
            problem = job.with_options(merge=merges).problem()
        except InputError:
            return
        result = attempt(problem)
        if isinstance(result, Calibration):
            variables = dict.fromkeys(variable for variable, _ in made)
            steps = [f"in {v}, {listed([pair for own, pair in made if own == v], 99)}" for v in variables]
            yield Repair("merge", f"Merge levels: {'; '.join(steps)}.", {"merge": merges})
            return
        findings = find_conflicts(problem, result.solution)


def _pair_to_merge(problem: Problem, finding: Finding, siblings: np.ndarray) -> tuple[int, int] | None:
    """The conflict's thinnest level, and the sibling that best offsets it."""
    constraints = problem.constraints
    levels = [c for c in finding.columns.tolist() if siblings[c] >= 0 and (siblings == siblings[c]).sum() > 1]
    if not levels or constraints.role[levels[0]] != Role.STATED:
        return None
    own = min(levels, key=lambda column: problem.respondents[column])
    others = [c for c in np.flatnonzero(siblings == siblings[own]).tolist() if c != own]
    direction = dict(zip(finding.columns.tolist(), np.sign(finding.directions), strict=True))
    others = [c for c in others if direction.get(c) == -direction[own]] or others
    bands = {c: parse_band(str(constraints.level[c]).split(":")[-1]) for c in [own, *others]}
    if all(bands.values()):
        # Bands are merged with a neighbour.
        ordered = sorted(bands, key=lambda column: getattr(bands[column], "least", 0))
        others = [c for c in others if abs(ordered.index(c) - ordered.index(own)) == 1]

    def strain(other: int) -> float:
        pair = [own, other]
        return abs(float(problem.totals[pair].sum() / max(problem.before[pair].sum(), 1e-300)) - problem.growth)

    return own, min(others, key=strain)
