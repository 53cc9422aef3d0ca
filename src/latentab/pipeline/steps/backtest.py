"""The steps of a backtest: laying out its periods, scoring each, and summing them up."""

import logging
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.base.errors import InputError, Warn, ignore
from latentab.config import Learning, Roles, RunConfig
from latentab.config.durations import span_as_number
from latentab.config.sections import SplitAtOrigin
from latentab.data.clock import written
from latentab.data.rows import Rows, without_future_labels
from latentab.data.split import TEST
from latentab.derived.derivation import Derivation
from latentab.evaluation.last_time import constant_prediction, from_last_time, last_known_labels
from latentab.evaluation.over_periods import Periods
from latentab.evaluation.verdict import LAST_TIME, Gain, against_baseline
from latentab.models.metrics import Metric, choose_metric
from latentab.pipeline.request import check_request
from latentab.pipeline.state.result import StepResult
from latentab.pipeline.steps.challenger import fit_challenger
from latentab.pipeline.steps.derive import Table, derive
from latentab.pipeline.steps.embed import embed
from latentab.pipeline.steps.prepare import prepare
from latentab.pipeline.steps.pretrain import pretrain
from latentab.pipeline.steps.snapshot import Snapshot
from latentab.pipeline.steps.split import Splits, split
from latentab.pipeline.steps.timing import time_for
from latentab.pipeline.steps.train import contest_of, question_notes
from latentab.pipeline.summary import described
from latentab.readers.source import blaming
from latentab.report.backtest import plot_backtest, render_backtest
from latentab.runtime.budget import allowing
from latentab.tracking.backend import check_reachable
from latentab.tracking.backtests import log_backtest

log = logging.getLogger("latentab")

USUAL_PERIODS, MAX_PERIODS = 5, 100
# Without a question to set their length, the periods hold this share of the times.
_TESTED_SHARE = 0.4
_ROWS, _PREDICTIONS = "rows.parquet", "predictions.npz"


@dataclass(frozen=True)
class Period:
    """Its times are in the units of ``Rows.times``."""

    origin: float
    end: float
    start: str | float | None
    """The origin as it is shown."""
    n_rows: int
    can_be_scored: bool


@dataclass(frozen=True)
class Scored(StepResult):
    """Its folder has a period's labelled rows and their predictions."""

    period: Period
    champion: str
    n_known: int
    """How many labels were known at the origin."""


def check_backtest(config: RunConfig, n_periods: int | None, home: Path) -> None:
    if config.target is None or config.time is None:
        raise InputError("a backtest needs --time, and --label or --target.")
    if n_periods is not None and not 1 <= n_periods <= MAX_PERIODS:
        raise InputError(f"--periods must be from 1 to {MAX_PERIODS}, not {n_periods}.")
    if config.warm_start:
        raise InputError("a backtest cannot have a warm start, which may have seen later labels.")
    check_request(config, home)
    check_reachable(home)


def plan_periods(snapshot: Snapshot, config: Roles, n_periods: int | None) -> list[Period]:
    """Return the last periods that have labels. A question's are at least a horizon long."""
    rows = _roles(snapshot, config, log.warning)
    assert rows.times is not None
    instants, wanted = np.unique(rows.times[rows.labelled]), n_periods or USUAL_PERIODS
    size = max(int(_TESTED_SHARE * len(instants) / wanted), 1)
    if question := config.question:
        size = math.ceil(span_as_number(question.horizon) / span_as_number(question.every))
    # The first model needs labels for training, and later ones for validation.
    earliest = instants[:1]
    for _ in range(2):
        earliest = instants[rows.is_known(earliest, instants)][:1] if len(earliest) else earliest
    origins = [each for each in instants[-size::-size] if len(earliest) and each >= earliest[0]]
    if len(origins) < (n_periods or 1):
        raise InputError(
            f"{snapshot.label} has room for {len(origins)} periods, not {n_periods or 1}: it has "
            f"labels at {len(instants):,} times, and the first model needs some to learn from."
        )
    periods = []
    for origin, end in pairwise([*origins[:wanted][::-1], np.nextafter(instants[-1], np.inf)]):
        own = rows.where((rows.times >= origin) & (rows.times < end) & rows.labelled)
        start = own.frame[str(config.time)][int(np.argmin(np.asarray(own.times)))]
        has_classes = rows.target and rows.target.classes
        can_be_scored = len(own) > 1 and bool(np.ptp(own.labels) or not has_classes)
        periods.append(Period(float(origin), float(end), written(start), len(own), can_be_scored))
    if not any(period.can_be_scored for period in periods):
        raise InputError(f"{snapshot.label}: none of the last periods has labels that differ.")
    return periods


def score_period(
    snapshot: Snapshot, config: RunConfig, period: Period, seconds: float | None
) -> Scored:
    """Choose the columns and train everything afresh, on the labels known at the origin."""
    work = replace(
        snapshot.work,
        folder=snapshot.work.new_folder(f"period-{period.origin:.17g}".replace(".", "_")),
    )
    cut = SplitAtOrigin(**config.split.model_dump(exclude={"column"}), origin=period.origin)
    ignored = [*config.ignore, *filter(None, [config.split.column])]
    config = config.model_copy(update={"split": cut, "ignore": ignored})
    with allowing(seconds), blaming(f"the period from {period.start}"):
        mask = np.asarray(_roles(snapshot, config).times) < period.end
        splits = split(table := derive(snapshot.alone(mask, work), config), config)
        encoder = pretrain(table, splits, prepare(table, splits, config), config)
        contest = contest_of(table, splits, encoder, embed(table, splits, encoder, config), config)
        with time_for("candidates", table, splits, config):
            comparison = contest.decide()
        champion, metric = comparison.champion.predictor, comparison.metric
        if config.refit:
            first = encoder, champion, comparison.boosting
            champion = fit_challenger(table, splits, *first, period.origin, config)
        test = splits.read(table, config, splits.codes == TEST)
        test = test.where(test.labelled)
        predictions = champion.as_scored(champion.feature_model.features(test.frame), metric)
        *baselines, n_known = _baselines(table, splits, config, period.origin, metric)
    folder = work.new_folder("scored")
    test.frame[_role_columns(config)].write_parquet(folder / _ROWS)
    np.savez(folder / _PREDICTIONS, predictions, *baselines)
    score = metric.score(test.labels, predictions, test.weights)
    log.info("From %s: %s %.4f on %s rows", period.start, metric.title, score, f"{len(test):,}")
    name = f"{champion.candidate.model} on {champion.candidate.features}"
    return Scored(work, folder, table.warnings, period, name, n_known)


def conclude_backtest(
    snapshot: Snapshot, config: Learning, periods: Sequence[Period], scored: Sequence[Scored]
) -> dict[str, Any]:
    """Write the report, log it all to MLflow, and return what ``backtest --json`` prints."""
    assert snapshot.target is not None
    frames = [pl.read_parquet(each.folder / _ROWS, glob=False) for each in scored]
    arrays = [list(np.load(each.folder / _PREDICTIONS).values()) for each in scored]
    ours, baseline, constant = map(np.vstack, zip(*arrays, strict=True))
    rows = Rows.of(pl.concat(frames), config, snapshot.target)
    metric = choose_metric(config.metric, snapshot.target)
    owners = np.repeat(np.arange(len(frames)), list(map(len, frames)))
    over = Periods(rows, owners, metric, config.evaluation.resamples, config.seed)
    gain, skill = over.gain(ours, baseline), over.gain(ours, constant)
    has_last_time = config.label or not np.allclose(baseline, constant)
    other = LAST_TIME if has_last_time else "a constant"
    verdict, sentence = against_baseline(gain, skill.direction > 0, metric, other)
    notes = ["One period cannot show how much periods differ."] * (len(scored) == 1)
    found = {
        each.period: {
            "score": score,
            "baseline": base,
            "champion": each.champion,
            "known": each.n_known,
        }
        for each, score, base in zip(
            scored, over.scores(ours).tolist(), over.scores(baseline).tolist(), strict=True
        )
    }
    unscored = dict.fromkeys(("score", "baseline", "champion", "known"))
    result = {
        "name": snapshot.work.name,
        "question": described(config) if config.label else None,
        "metric": metric.name,
        "periods": [
            {"start": p.start, "rows": p.n_rows, **found.get(p, unscored)} for p in periods
        ],
        "score": _interval(over.score(ours)),
        "baseline": {"name": other.strip('"'), "value": gain.baseline},
        "gain": _interval(gain),
        "gain_over_constant": _interval(skill),
        "verdict": verdict,
        "sentence": " ".join([sentence, *notes, *question_notes(_roles(snapshot, config), config)]),
        "warnings": list(dict.fromkeys(t for each in (snapshot, *scored) for t in each.warnings)),
    }
    home, figure = snapshot.work.home, plot_backtest(result)
    (report := home / "backtests" / f"{result['name']}-{uuid.uuid4().hex[:8]}.html").parent.mkdir(
        exist_ok=True
    )
    report.write_text(render_backtest(result, figure), encoding="utf-8")
    run_id = log_backtest(home, result, config, figure, report)
    return result | {"report": str(report), "mlflow_run_id": run_id}


def _baselines(
    table: Table, splits: Splits, config: Roles, origin: float, metric: Metric
) -> tuple[np.ndarray, np.ndarray, int]:
    """Predict the period's labelled rows as the same as last time, and by a constant."""
    asked = Derivation.of(table.derivation).asked if table.derivation else None
    column = asked.name_of("last_time", has_window=True) if asked else None
    names = [column] if column else []
    rows = splits.read(table, config, np.ones(len(splits.codes), bool), False, names)
    assert rows.target is not None
    last = rows.target.encode(rows.frame[column]) if column else last_known_labels(rows)
    is_known, is_test = (rows.labelled & m for m in (rows.known_at(origin), splits.codes == TEST))
    known = rows.where(is_known)
    constant = np.tile(constant_prediction(known), (is_test.sum(), 1))
    return from_last_time(known, last[is_known], last[is_test], metric), constant, len(known)


def _role_columns(config: Roles) -> list[str]:
    roles = (config.target, config.id, config.time, config.weight, config.group)
    return list(dict.fromkeys(filter(None, roles)))


def _roles(snapshot: Snapshot, config: Roles, warn: Warn = ignore) -> Rows:
    with blaming(snapshot.label):
        rows = Rows.of(snapshot.source.read(_role_columns(config)), config, snapshot.target)
        return without_future_labels(rows, config, warn, snapshot.inputs.labels_until)[0]


def _interval(found: Gain) -> dict[str, float | None]:
    return {"value": found.value, "low": found.low, "high": found.high}
