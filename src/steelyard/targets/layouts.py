"""Other programs' ways to lay targets out, each turned into the long table."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from ..errors import InputError
from ..phrases import listed, quoted
from ..tables.frames import Names, Table
from ..tables.labels import MISSING_WORDS, NUMBER, folded, in_order, label_of, loose
from .stated import adds_up_like_shares, long_table, shares, totals
from .table import COLUMNS, MEASURES

OTHER_HEADERS = {
    **dict.fromkeys(("count", "counts", "freq", "frequency", "n", "population", "pop", "totals"), "total"),
    **dict.fromkeys(("proportion", "shares", "percent", "percentage", "pct", "%"), "share"),
    **dict.fromkeys(("target", "targets", "value"), "value"),
    "category": "level",
}
PERCENT_HEADERS = ("percent", "percentage", "pct", "%")
HEADER_WORDS = (*COLUMNS, *OTHER_HEADERS, "var", "mar1", "mar2", "(Intercept)")


@dataclass(frozen=True)
class SampleView:
    """What a layout without labels needs to know of the sample."""

    names: Names
    levels: Callable[[str], list[str]]
    value_labels: Callable[[str], dict[str, str]]


@dataclass
class Translated:
    frame: pl.DataFrame
    remarks: list[str] = field(default_factory=list)
    population: float | None = None


@dataclass(frozen=True)
class Hints:
    numbers_are: str | None = None
    """'totals' or 'shares', for layouts that do not say."""
    margins: Sequence[str] = ()
    """What to add a census-style table up to, in place of its full crossing."""
    population: float | None = None


def translate(table: Table, sample: SampleView, hints: Hints) -> Translated:
    find, first = table.names.find, table.names.columns[0]
    if find("var") and find("n") and find("mar1"):
        return _calmar(table, sample, hints)
    names = table.names.columns
    if (
        len(names) == 2
        and "(Intercept)" in (labels := [first, *map(str, _texts(table, first))])
        and (first != "(Intercept)" or re.fullmatch(NUMBER, names[1]))
    ):
        # The vector is a column, and its first entry may have been taken for the header.
        entries = dict(zip(labels, [names[1], *_texts(table, names[1], True)], strict=True))
        return _r_vector(dict(list(entries.items())[labels.index("(Intercept)") > 0 :]), sample)
    if find("(Intercept)") and table.height == 1:
        return _r_vector({name: _texts(table, name, True)[0] for name in names if "(column" not in name}, sample)
    return _long(table, hints) if find("variable") else _census(table, sample, hints)


def _texts(table: Table, column: str, as_numbers: bool = False) -> list[str | None]:
    series = table.numeric(column, grouped=_meaning(column) != "share") if as_numbers else table.column(column)
    # The apostrophe is how Steelyard keeps a spreadsheet from running a label.
    return [(text := label_of(value)) and re.sub(r"^'(?=\s*[=@+\-])", "", text) for value in series.to_list()]


def _meaning(header: str) -> str:
    return OTHER_HEADERS.get(folded(header), folded(header))


def _with_signs(header: str, texts: list[str | None]) -> list[str | None]:
    if folded(header) not in PERCENT_HEADERS:
        return texts
    return [f"{text}%" if text and text.strip()[-1].isdigit() else text for text in texts]


def from_dict(stated: Any, sample: SampleView, hints: Hints) -> Translated:
    if isinstance(stated, dict) and "(Intercept)" in stated:
        return _r_vector({name: label_of(value) for name, value in stated.items()}, sample)
    if hints.numbers_are and isinstance(stated, dict):
        kind = shares if hints.numbers_are == "shares" else totals
        stated = {name: kind(values) if isinstance(values, dict) else values for name, values in stated.items()}
    return Translated(long_table(stated, hints.population))


def _long(table: Table, hints: Hints) -> Translated:
    own = {folded(name) for name in table.names.columns}
    columns: dict[str, list[str | None]] = {}
    for header in table.names.columns:
        name = _meaning(header)
        # Another word stands in only where the table lacks the usual one.
        if name != folded(header) and (name in own or (name != "level" and own & set(MEASURES))):
            name = folded(header)
        if name in columns:
            raise InputError(f"The targets have two columns that mean {name!r}. Remove or rename one.")
        is_figure = name in (*MEASURES, "tolerance", "priority", "se") or (name == "value" and not own & set(MEASURES))
        columns[name] = _with_signs(header, _texts(table, header, is_figure))
    if "value" in columns and not columns.keys() & set(MEASURES):
        margins: dict[str | None, list[str | None]] = {}
        for variable, level, value in zip(
            columns["variable"], columns.get("level", ()), columns["value"], strict=False
        ):
            margins.setdefault(variable, []).extend([value] * bool(level))
        columns[_measure(list(filter(None, margins.values())), hints)] = columns.pop("value")
    return Translated(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)))


def _measure(margins: list[list[str | None]], hints: Hints) -> str:
    if not hints.numbers_are and margins and all(adds_up_like_shares(own, hints.population) for own in margins):
        if hints.population:
            return "share"
        raise InputError("Every margin adds up to 1 or 100. Say whether they are shares or totals, with --targets-are.")
    return "share" if hints.numbers_are == "shares" else "total"


def _calmar(table: Table, sample: SampleView, hints: Hints) -> Translated:
    """A row for each variable. Its numbers go to the sample's levels in sorted order."""
    find = table.names.require
    places = sorted((int(m[1]), name) for name in table.names.columns if (m := re.fullmatch(r"mar(\d+)", folded(name))))
    figures = zip(*(_texts(table, name, True) for _, name in places), strict=True)
    rows: list[dict[str, str | None]] = []
    margins: dict[str, tuple[list[str], list[str | None]]] = {}
    remarks, faults = [], []
    for name, count, given in zip(
        _texts(table, find("var", "")), _texts(table, find("n", ""), True), figures, strict=True
    ):
        values = [value if value and folded(value) not in MISSING_WORDS else None for value in given]
        if (column := sample.names.find(name or "")) is None:
            faults.append(sample.names.absent(name or "", "named in the targets").message)
        elif loose(count or "") == "0":
            rows.append({"variable": column, "total": values[0]})
        elif loose(count or "") != str(len(levels := in_order(sample.levels(column)))) or len(values) < len(levels):
            faults.append(
                f"{column!r} has N = {count} in the targets, but {len(levels)} levels in the sample: {quoted(levels)}."
            )
        else:
            margins[column], words = (levels, values[: len(levels)]), sample.value_labels(column)
            shown = [f"{level} ({words[loose(level)]})" if loose(level) in words else level for level in levels]
            pairs = (f"MAR{place} = {level}" for place, level in enumerate(shown, 1))
            remarks.append(f"The positions of {column} were matched to its sorted levels: {', '.join(pairs)}.")
    if faults:
        raise InputError(*faults)
    overall = _measure([values for _, values in margins.values()], hints)
    for column, (levels, values) in margins.items():
        is_shares = hints.numbers_are != "totals" and adds_up_like_shares(values, hints.population)
        measure = "share" if is_shares else overall
        rows += [
            {"variable": column, "level": level, measure: value} for level, value in zip(levels, values, strict=True)
        ]
    return Translated(
        pl.DataFrame(rows, schema=dict.fromkeys(["variable", "level", "total", "share"], pl.String)), remarks
    )


def _r_vector(named: dict[str, str | None], sample: SampleView) -> Translated:
    """R joins a variable and its level without a mark, and leaves the first level out."""
    try:
        figures = {name.strip(): float(value or "") for name, value in named.items()}
    except ValueError:
        raise InputError("Every entry of R's vector of totals must be a number.") from None
    population = figures.pop("(Intercept)")
    margins: dict[str, dict[str, Any]] = {}
    amounts: dict[str, float] = {}
    for name, value in figures.items():
        if column := sample.names.find(name):
            amounts[column] = value
            continue
        readings = _split_r_name(name, sample) or None
        parts = [readings] if readings else [_split_r_name(part, sample) for part in name.split(":")]
        if any(len(own) != 1 for own in parts):
            problem = "could be more than one" if all(parts) else "is not a"
            raise InputError(f"{name!r} in R's vector {problem} column of the sample followed by one of its levels.")
        columns, levels = zip(*(own[0] for own in parts), strict=True)
        margins.setdefault(":".join(columns), {})[":".join(levels)] = value

    remarks = []
    for variable, given in margins.items():
        cells = [""]
        for column in [variable] if sample.names.find(variable) else variable.split(":"):
            words = sample.value_labels(column)
            known = {loose(level) for own in given for level in own.split(":")}
            levels_here = [
                words[loose(x)] if words and known & set(map(loose, words.values())) and loose(x) in words else x
                for x in sample.levels(column)
            ]
            cells = [f"{cell}:{level}" if cell else level for cell in cells for level in levels_here]
        stated = set(map(loose, given))
        rest = [cell for cell in cells if loose(cell) not in stated]
        remarks.append(
            f"R's names gave {variable} the levels {listed(list(given))}; it left out {listed(rest) or 'none'}."
        )
        given |= dict.fromkeys(rest, population - sum(given.values()) if len(rest) == 1 else "free")
    return Translated(long_table(totals(margins | amounts)), remarks, population)


def _split_r_name(name: str, sample: SampleView) -> list[tuple[str, str]]:
    plain = re.sub(r"^(?:as\.)?factor\((.+?)\)", r"\1", name).replace("`", "")
    return [
        (column, plain[len(column) :])
        for column in sample.names.columns
        if folded(plain[: len(column)]) == folded(column)
        and loose(plain[len(column) :]) in map(loose, [*sample.levels(column), *sample.value_labels(column).values()])
    ]


def _census(table: Table, sample: SampleView, hints: Hints) -> Translated:
    """A column for each variable and one for the count. A row is a cell of the variables that it fills."""
    headers = [name for name in table.names.columns if not name.startswith("(column")]
    counts = [name for name in headers if _meaning(name) in ("total", "share", "value")]
    counts = [name for name in counts if not sample.names.find(name)] or counts
    variables = [name for name in headers if name not in counts]
    if len(counts) != 1 or not any(map(sample.names.find, variables)):
        raise InputError(
            "The targets need a column 'variable' and one of 'total', 'share' and 'mean'; or else a column for each "
            f"variable of the sample and one named 'count'. They have {quoted(table.names.columns, 12)}."
        )
    if not hints.margins and (others := [name for name in variables if not sample.names.find(name)]):
        raise InputError(
            f"The targets are broken down by {quoted(others)}, which the sample lacks. Correct the name, or say "
            "which margins to add the table up to, with --targets-margin."
        )
    cells = {name: _texts(table, name) for name in variables}
    values = _with_signs(counts[0], _texts(table, counts[0], True))
    rows = []
    for row, value in enumerate(values if not hints.margins else ()):
        filled = [name for name in variables if cells[name][row]]
        rows.append((":".join(filled), ":".join(str(cells[name][row]) for name in filled), value))
    for margin in hints.margins:
        rows += _added_up(table, margin, cells, values)

    by_margin: dict[str, list[str | None]] = {}
    for variable, _, value in rows:
        by_margin.setdefault(variable, []).append(value)
    measure = _meaning(counts[0])
    if measure == "value" or hints.numbers_are:
        measure = _measure(list(by_margin.values()), hints)
    return Translated(pl.DataFrame(rows, dict.fromkeys(["variable", "level", measure], pl.String), orient="row"))


def _added_up(
    table: Table, margin: str, cells: dict[str, list[str | None]], values: list[str | None]
) -> list[tuple[str, str, str | None]]:
    from decimal import Decimal, InvalidOperation

    columns = [table.names.find(part) or "" for part in margin.split(":")]
    if not set(columns) <= cells.keys():
        raise InputError(f"The targets cannot be added up to {margin!r}. They have the variables {quoted(cells)}.")
    sums: dict[str, Decimal] = {}
    for row, value in enumerate(values):
        if not all(own[row] for own in cells.values()):
            raise InputError(f"Row {row + 1} of the targets has a blank level, so it may be a subtotal. Remove it.")
        level = ":".join(str(cells[column][row]).strip() for column in columns)
        try:
            sums[level] = sums.get(level, Decimal()) + Decimal((value or "").removesuffix("%"))
        except InvalidOperation:
            raise InputError(f"Row {row + 1} of the targets has the count {value or ''!r}. Write a number.") from None
    sign = "%" * str(values[0]).endswith("%")
    return [(":".join(columns), level, f"{total}{sign}") for level, total in sums.items()]
