"""Groups of options that several commands share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

Pair = Annotated[tuple[str, str] | None, Parameter(allow_leading_hyphen=True, metavar="LOW HIGH")]


def _group(title: str, place: int) -> Parameter:
    return Parameter(name="*", group=Group(title, sort_key=place))


@_group("Calibration", 2)
@dataclass(frozen=True, kw_only=True)
class Calibrating:
    weight: str | None = None
    """The column of design weights. Without it, all rows start equal."""
    method: str = "entropy"
    """entropy (raking), likelihood, linear, logit or sinh."""
    bounds: Pair = None
    """Limits on calibrated over design weight. Write none for an open side."""
    weight_bounds: Pair = None
    """Limits on the calibrated weight itself."""
    population: float | None = None
    """What the weights must add up to."""
    scale: str | None = None
    """The column that says how freely each weight may move."""
    household: str | None = None
    """The column that identifies households, whose members then share one ratio."""
    household_distance: str | None = None
    """Count a household once for each person (the default), or once as a household."""
    household_weight: str | None = None
    """The household's own design weight, where its members' weights differ."""
    relax: bool = False
    """If not all targets can be met, keep the limits and miss as little as possible."""
    rescale: str | None = None
    """Bring the margins, the design weights, or both, to one total: margins, design or both."""
    merge: list[str] = field(default_factory=list)
    """Levels that share one target, as in 'age=0-4|5-9'. May repeat."""
    missing: str | None = None
    """refuse (the default) rows with a missing value, or keep them at their weighted share."""


@_group("Design and replicates", 3)
@dataclass(frozen=True, kw_only=True)
class Designing:
    strata: str | None = None
    """The column of strata."""
    cluster: str | None = None
    """The column of clusters. Without it, households or else rows are the clusters."""
    fpc: str | None = None
    """The column with the number of clusters in each stratum's population."""
    lonely: str | None = None
    """For a stratum with one cluster: certainty, adjust or average."""
    variance: str | None = None
    """linearised, jackknife, bootstrap or brr; for supplied replicates also successive."""
    replicates: Annotated[list[str], Parameter(consume_multiple=True)] = field(default_factory=list)
    """Columns of replicate design weights, or a pattern such as 'rep*'."""
    replicate_count: int | None = None
    """How many bootstrap replicates to make (200)."""
    replicate_coefficients: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None
    """For supplied replicates, c in the variance Σ c (θr − θ)²: one number, or one for each."""
    fay: float | None = None
    """Fay's ρ, for brr."""
    seed: int | None = None
    """The seed of the bootstrap (0)."""
    widen_replicates: bool = False
    """Widen the limits of a replicate that needs it, by the least amount."""


@_group("Statistics", 1)
@dataclass(frozen=True, kw_only=True)
class Asking:
    total: list[str] = field(default_factory=list)
    """A column to add up. This and the other statistics may repeat."""
    mean: list[str] = field(default_factory=list)
    """A column to average."""
    proportion: list[str] = field(default_factory=list)
    """A column of categories."""
    ratio: list[str] = field(default_factory=list)
    """Two columns, as in income/hours."""
    median: list[str] = field(default_factory=list)
    """A column whose median is wanted."""
    quantile: list[str] = field(default_factory=list)
    """A column and shares, as in income:0.1,0.9."""
    distribution: list[str] = field(default_factory=list)
    """A column and values, as in income:20000, for the share at or below each."""
    by: list[str] = field(default_factory=list)
    """A column that defines domains. Several are crossed."""
    unit: str = "person"
    """Estimate for each person or each household."""
    skip_missing: bool = False
    """Treat rows with a missing value as outside the domain."""
    confidence: float = 0.95
    """The level of the intervals."""
    interval: str = "t"
    """t, or likelihood for the pseudo empirical likelihood ratio interval."""


@_group("Variables", 4)
@dataclass(frozen=True, kw_only=True)
class Naming:
    margin: list[str] = field(default_factory=list)
    """A column of categories, or crossed ones as in age:sex. May repeat, like the others."""
    amount: list[str] = field(default_factory=list)
    """A column of numbers, or one within levels as in 'income by region'."""
    household_margin: list[str] = field(default_factory=list)
    """A margin that counts households."""
    household_amount: list[str] = field(default_factory=list)
    """An amount that a household has once."""


@_group("Counting", 4)
@dataclass(frozen=True, kw_only=True)
class Counting:
    weight: str | None = None
    """The column of weights, if the file has one."""
    household: str | None = None
    """The column that identifies households."""
    household_weight: str | None = None
    """The household's own weight, where its members' weights differ."""
    bands: list[str] = field(default_factory=list)
    """Bands of an amount, as in age=0-15,16-64,65+. May repeat."""


@_group("Files", 5)
@dataclass(frozen=True, kw_only=True)
class Files:
    encoding: str | None = None
    """The encoding of text files, if it is not UTF-8, UTF-16 or Windows-1252."""
    decimal: str | None = None
    """point or comma, where a file does not show which."""
    sheet: str | None = None
    """The sample's sheet in a workbook."""
    targets_sheet: str | None = None
    """The targets' sheet in a workbook."""
    targets_are: str | None = None
    """totals or shares, for layouts that do not say."""
    targets_margin: list[str] = field(default_factory=list)
    """A margin to add a census-style table up to. May repeat."""


@_group("Running", 6)
@dataclass(frozen=True, kw_only=True)
class Running:
    config: Path | None = None
    """A TOML file of options. Those on the command line win."""
    quiet: Annotated[bool, Parameter(alias="-q")] = False
    """Print only warnings and errors."""
    workers: int | None = None
    """Start this many local Dask workers."""
    scheduler: str | None = None
    """The address of a Dask scheduler."""
    memory_limit: str | None = None
    """The memory of each local worker, as in 2GB."""
