"""The commands that make tables and data: template, targets, simulate, compare and example."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import polars as pl

from .. import api
from ..errors import InputError
from ..files.atomic import staged
from ..files.formats import write_table
from .options import Naming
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
    arguments = session.arguments
    bands = {
        text.partition("=")[0]: text.partition("=")[2].split("|" if "|" in text else ",")
        for text in arguments["bands"] or ()
    }
    roles = {name: arguments[name] for name in ("weight", "household", "household_weight")}
    return variables_of(arguments["naming"]) | roles | {"bands": bands}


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

    folder, tables = session.arguments["folder"], vars(invented())
    folder.mkdir(parents=True, exist_ok=True)
    with staged() as staging:
        for name, table in tables.items():
            write_table(table, draft := staging.draft(path := folder / f"{name}.csv"))
            if path.exists() and path.read_bytes() != draft.read_bytes():
                raise InputError(f"{path} exists already, with other content. Name another folder.")
    session.say(f"Wrote {', '.join(f'{name}.csv' for name in tables)} in {folder}.")
    return 0
