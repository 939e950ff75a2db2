"""The commands that make tables and data: template, targets, simulate, compare and example."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from .. import api
from ..errors import InputError
from ..files.atomic import staged
from ..files.formats import write_table
from ..files.labelled import write_labelled
from ..phrases import listed
from .options import Counting, Naming
from .session import Session, table_text


def variables_of(naming: Naming) -> dict[str, Any]:
    return {f"{name}s": columns for name, columns in asdict(naming).items()}


def _deliver(session: Session, table: pl.DataFrame, shown: bool = False) -> int:
    session.show_notes()
    session.deliver(table)
    if session.out:
        session.say(f"{table_text(table)}\n" * shown + f"Wrote {session.out.name}.")
    return 0


def _wanted(session: Session) -> dict[str, Any]:
    counting: Counting = session.arguments["counting"]
    named = (text.partition("=") for text in counting.bands)
    bands = {name: labels.split("|" if "|" in labels else ",") for name, _, labels in named}
    return variables_of(session.arguments["naming"]) | asdict(counting) | {"bands": bands}


def template(session: Session) -> int:
    return _deliver(session, api.template(session.read_sample(), **_wanted(session)))


def targets(session: Session) -> int:
    return _deliver(
        session,
        api.targets_from(session.read_sample(), shares=session.arguments["shares"], **_wanted(session)),
    )


def simulate(session: Session) -> int:
    from ..core.shards import single_threaded_blas
    from ..simulation.coverage import coverage
    from ..simulation.wittenberg import wittenberg

    seed, samples = session.arguments["seed"], session.arguments["samples"]
    if session.arguments["study"] == "coverage":
        return _deliver(session, coverage(seed, samples, session.client), shown=True)
    with single_threaded_blas():
        result = wittenberg(seed, session.arguments["censuses"], samples, api.pool_for(session.client))
    _deliver(session, result.table, shown=True)
    session.say(f"{result.unsolvable:,} of {result.samples:,} samples had no solution, and count for no method.")
    return 0


def compare(session: Session) -> int:
    from ..simulation.compare import compare as compare_methods

    arguments = session.arguments
    try:
        sizes = {text.rpartition("=")[0]: int(text.rpartition("=")[2]) for text in arguments["size"]}
    except ValueError:
        raise InputError("Write --size as a whole number, or as in north=100 for each stratum.") from None
    names = ("strata", "household", "bounds", "shares", "reference_size", "variance", "samples", "seed")
    options = {name: arguments[name] for name in names} | (
        {"methods": arguments["method"]} if arguments["method"] else {}
    )
    options |= variables_of(arguments["naming"]) | asdict(arguments["asking"])
    table = compare_methods(session.read_sample(), size=sizes.get("", sizes), client=session.client, **options)
    return _deliver(session, table, shown=True)


def example(session: Session) -> int:
    from ..simulation.example import example as invented

    folder, tables = session.arguments["folder"], invented()
    writers = {f"{name}.csv": partial(write_table, table) for name, table in vars(tables).items()}
    writers["poll_targets.xlsx"] = partial(write_table, tables.poll_targets)
    writers["poll.sav"] = partial(_write_with_labels, tables.poll)
    writers["people.dta"] = partial(_write_with_labels, tables.people)
    # A file that is there may be the user's own.
    new = [name for name in writers if not (folder / name).exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with staged() as staging:
        for name in new:
            writers[name](staging.draft(folder / name))
    kept = " Files already there were kept." * (len(new) < len(writers))
    session.say(f"Wrote {listed(new, 9) or 'nothing'} in the folder '{folder}'.{kept}")
    return 0


def _write_with_labels(table: pl.DataFrame, path: Path) -> None:
    """Categories as codes with value labels, as users of SPSS and Stata keep them."""
    names = [series.name for series in table if series.dtype == pl.String and series.n_unique() < 10]
    labels = {name: dict(enumerate(table[name].unique().sort(), 1)) for name in names}
    coded = table.with_columns(pl.col(names).rank("dense"))
    write_labelled(path, path.suffix, coded, {"variable_value_labels": labels})
