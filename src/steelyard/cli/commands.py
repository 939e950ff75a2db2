"""The commands that calibrate: calibrate, check, estimate and areas."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from .. import api
from ..errors import InputError, NegativeWeightsWarning, SteelyardError
from ..estimation.replicates import Replicates
from ..files.atomic import Staging, staged
from ..files.document import Reading, chosen_columns
from ..files.formats import check_new_columns, kind_of, read_document, write_table
from ..fit import Fit
from ..phrases import counted
from ..results.summary import costs_text, summary
from ..tables.columns import numbers
from ..tables.frames import Table
from . import studies
from .options import Designing, Running
from .session import Session, keywords_of, matching_columns


def run(command: str, arguments: dict[str, Any]) -> int:
    with ExitStack() as stack, warnings.catch_warnings(action="ignore", category=NegativeWeightsWarning):
        is_folder = command == "areas" or (command == "calibrate" and _is_partitioned(arguments))
        session = Session(arguments, stack, is_folder)
        try:
            return COMMANDS[command](session)
        except SteelyardError as error:
            session.report_refusal(error)
            raise


def _is_partitioned(arguments: Mapping[str, Any]) -> bool:
    """With a cluster, Parquet stays where it lies, unless the workers are there for replicates."""
    running: Running = arguments["running"]
    designing: Designing = arguments.get("designing", Designing())
    sample: Path = arguments["sample"]
    on_cluster = running.workers is not None or bool(running.scheduler)
    return (
        on_cluster
        and (sample.is_dir() or kind_of(sample) == ".parquet")
        and not (designing.variance or designing.replicates)
    )


def _sampling(designing: Designing) -> dict[str, Any]:
    return {name: value for name, value in asdict(designing).items() if name != "replicates"}


def _fit(session: Session, sample: Any, targets: Any) -> Fit:
    designing: Designing = session.arguments["designing"]
    return api.calibrate(
        sample,
        targets,
        replicates=matching_columns(designing.replicates, sample.names),
        widen_replicates=designing.widen_replicates,
        client=session.client,
        **keywords_of(session.arguments["calibrating"]),
    )


def _report(session: Session, fit: Fit, staging: Staging, **more: Any) -> None:
    if session.wants_report:
        options, inputs = session.record()
        facts = fit.to_dict(inputs)
        facts["notes"] += map(asdict, session.notes)
        facts["record"]["options"] = options
        session.write_reports(facts | more, staging)


def _describe(session: Session, fit: Fit, in_full: bool = True) -> None:
    notes = [*fit.notes, *session.notes]
    if in_full and not session.running.quiet:
        session.say(summary(fit._calibration, notes))
        if (session.arguments.get("costs") or fit.spread.is_extreme) and (costs := fit._ranked(3)):
            session.say("\n" + "Some weights are extreme. " * fit.spread.is_extreme + costs_text(costs))
    # These must be seen even where the summary is not.
    for note in notes:
        if note.kind in ("negative", "relaxed", "widened") and not (in_full and session.shows_summary):
            session.warn(f"Warning: {note.message}")
        elif not in_full and not session.running.quiet:
            session.warn(f"Note: {note.message}")


def calibrate(session: Session) -> int:
    arguments, out = session.arguments, session.arguments["out"]
    column, designing, partitioned = arguments["column"], arguments["designing"], _is_partitioned(arguments)
    sample, targets = session.read_both(partitioned)
    if arguments["household_column"] and (partitioned or not arguments["calibrating"].household):
        raise InputError("--household-column needs --household, and a sample that is not partitioned.")
    if not partitioned and not arguments["keep"]:
        check_new_columns(sample, [column, *filter(None, [arguments["household_column"]])])
    fit, more, replicates = _fit(session, sample, targets), {}, None
    if arguments["household_column"]:
        more[arguments["household_column"]] = fit.household_weights
    if designing.variance or designing.replicate_coefficients:
        replicates = fit.replicate(**_sampling(designing))
    if (weights := replicates.weights if replicates else fit.replicate_weights) is not None:
        more |= {f"{column}_{index}": own for index, own in enumerate(weights.T, 1)}

    with staged() as staging:
        fit._write(staging.draft(out), column, arguments["keep"], more)  # type: ignore[arg-type]
        if replicates:
            side = out.with_name(out.name + ".replicates.json")
            staging.draft(side).write_text(json.dumps(_replicate_facts(replicates, column), indent=1) + "\n")
        _report(session, fit, staging)
    _describe(session, fit)
    session.say(f"\nWrote {', '.join(path.name for path in staging.drafts)}.")
    return 0


def _replicate_facts(replicates: Replicates, column: str) -> dict[str, Any]:
    assert replicates.coefficients is not None
    columns = [f"{column}_{index}" for index in range(1, len(replicates.names) + 1)]
    return {
        "format": 1,
        "kind": replicates.kind,
        "weight": column,
        "variance": "sum of coefficient * (replicate estimate - full-sample estimate)^2",
        "degrees_of_freedom": replicates.degrees_of_freedom,
        "r_survey": (
            "svrepdesign(data = d, weights = d[[info$weight]], repweights = d[info$columns], type = 'other', "
            "scale = 1, rscales = info$coefficients, mse = TRUE, combined.weights = TRUE)"
        ),
        "columns": columns,
        "sources": replicates.names,
        "coefficients": replicates.coefficients.tolist(),
    }


def check(session: Session) -> int:
    sample, targets = session.read_both(_is_partitioned(session.arguments))
    result = api.check(
        sample, targets, client=session.client, **keywords_of(session.arguments["calibrating"])
    )
    if result.fit:
        bounds = {name: getattr(result, name) for name in ("least_upper", "greatest_lower", "tightest")}
        with staged() as staging:
            _report(session, result.fit, staging, feasible_bounds=bounds)
        _describe(session, result.fit)
    session.say("\n" * result.feasible + result.bounds_text())
    if result.error:
        raise result.error
    return 0


def estimate(session: Session) -> int:
    arguments = session.arguments
    calibrated, variables = arguments["calibrated"], studies.variables_of(arguments["naming"])
    if not calibrated and (not arguments["targets"] or any(variables.values())):
        raise InputError(
            "Give a targets file. Variables named with --margin or --amount go with --calibrated."
        )
    sample, targets = session.read_both() if arguments["targets"] else (session.read_sample(), None)
    if calibrated:
        if session.wants_report or arguments["designing"].replicates:
            raise InputError("Weights that were calibrated earlier have no report and no replicates.")
        weighted = api.from_weights(
            sample, calibrated, targets, **variables, **keywords_of(arguments["calibrating"])
        )
    else:
        weighted = _fit(session, sample, targets)
    covariance = None
    if path := arguments["target_covariance"]:
        matrix = read_document(path, Reading((), session.files.encoding, session.files.decimal))
        covariance = np.column_stack(
            [numbers(matrix.numeric(name))[0] for name in matrix.names.columns[-matrix.height :]]
        )
    table = weighted.estimate(
        target_covariance=covariance, **asdict(arguments["asking"]), **_sampling(arguments["designing"])
    )
    with staged() as staging:
        if isinstance(weighted, Fit):
            _describe(session, weighted, in_full=False)
            _report(session, weighted, staging)
        session.deliver(table, staging)
    return 0


def areas(session: Session) -> int:
    from ..areas import calibrate_areas

    arguments = session.arguments
    sample, targets = session.read_both()
    kept = sample.portable().select(chosen_columns(arguments["keep"] or [], sample))
    check_new_columns(Table(kept), ["area", arguments["column"]])
    fits = calibrate_areas(
        sample,
        targets.frame,
        area=arguments["area"],
        client=session.client,
        **keywords_of(arguments["calibrating"]),
    )
    verdicts, status = [], 0
    with staged() as staging:
        (weights := (folder := staging.draft(arguments["out"])) / "weights").mkdir(parents=True)
        for index, fit in enumerate(fits, 1):
            verdict = {"area": fit.area, "status": "refused" if fit.error else "done", "verdict": fit.verdict}
            if fit.spread:
                # Files are numbered, since an area's name may be no name for a file.
                verdict["file"] = f"weights/{index:05}.parquet"
                own = pl.DataFrame({arguments["column"]: fit.weights}).select(
                    pl.lit(fit.area).alias("area"), *kept, pl.all()
                )
                own.write_parquet(weights / f"{index:05}.parquet", compression="lz4")
                figures = {
                    name: getattr(fit.spread, name)
                    for name in ("effective_size", "least_ratio", "most_ratio")
                }
                verdict |= figures | {"notes": " ".join(note.message for note in fit.notes)}
            elif fit.error:
                status = max(status, fit.error.exit_status)
                session.warn(f"{fit.area}: {fit.verdict}")
            verdicts.append(verdict)
        write_table(pl.DataFrame(verdicts, infer_schema_length=None), folder / "verdicts.csv")
    done = sum(verdict["status"] == "done" for verdict in verdicts)
    session.show_notes()
    session.say(
        f"{done:,} of {counted(len(verdicts), 'area')} calibrated. See {arguments['out'] / 'verdicts.csv'}."
    )
    return status


COMMANDS: dict[str, Callable[[Session], int]] = {
    "calibrate": calibrate,
    "check": check,
    "estimate": estimate,
    "areas": areas,
    "template": studies.template,
    "targets": studies.targets,
    "simulate": studies.simulate,
    "compare": studies.compare,
    "example": studies.example,
}
