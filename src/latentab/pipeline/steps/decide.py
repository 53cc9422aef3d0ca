"""The decide step: whether the new version becomes current, or is published but held back."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import InputError, ignore
from latentab.config import Learning
from latentab.config.run import asks_the_same
from latentab.data.split import TEST, sample_mask
from latentab.data.target import Target
from latentab.derived.derivation import Derivation
from latentab.derived.rows import DerivedRows
from latentab.evaluation.intervals import paired_bootstrap
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import Version
from latentab.feature_store.manifest import Promotion
from latentab.inputs.collection import NO_INPUTS, PinnedInputs
from latentab.inputs.pinning import pin
from latentab.models.base import Boosting
from latentab.models.metrics import Metric, choose_metric
from latentab.pipeline.state.result import StepResult
from latentab.pipeline.steps.challenger import fit_challenger, rows_after
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.pretrain import Pretrained
from latentab.pipeline.steps.split import Splits
from latentab.pipeline.steps.timing import time_for
from latentab.pipeline.steps.train import Trained
from latentab.pipeline.stored.inputs import as_now, since
from latentab.pipeline.stored.seen_rows import seen_by
from latentab.readers.source import Source

_MIN_ROWS, _MAX_ROWS = 10, 100_000


@dataclass(frozen=True)
class Decided(StepResult):
    promotion: Promotion


def decide(
    table: Table, splits: Splits, encoder: Pretrained, trained: Trained | None, config: Learning
) -> Decided:
    """``encoder`` and ``trained`` are those from before any refit, which sees the test rows."""
    promotion = _promotion(table, splits, encoder, trained, config)
    return Decided(table.work, table.work.new_folder("decide"), [], promotion)


def _promotion(
    table: Table, splits: Splits, encoder: Pretrained, trained: Trained | None, config: Learning
) -> Promotion:
    if config.require_lift and trained:
        if (verdict := trained.evaluation.verdict) != "helps":
            return held_back(f"--require-lift is set, and the verdict is '{verdict}'.")
        if encoder.record.warm_start and encoder.record.warm_start.spoils_verdict:
            return held_back(
                "--require-lift is set, and the warm start may have seen held-out labels."
            )
    if (current := table.snapshot.base) is None:
        return _promoted("There was no current version.")
    target, number = table.snapshot.target, current.number
    if target is None or trained is None or not config.promotion.compare:
        return _promoted(f"It was not compared with version {number}.")
    old = LoadedVersion.of(current)
    theirs = old.model.target
    if not theirs or theirs.column != target.column or bool(theirs.classes) != bool(target.classes):
        return _promoted(f"Version {number} was made for another target.")
    if not asks_the_same(config, current.manifest.settings):
        return _promoted(f"Version {number} answers another question.")
    try:
        return _compare(table, splits, encoder, trained, config, current, old)
    except InputError as error:
        return held_back(f"It cannot be compared with version {number}: {error}")


def held_back(reason: str) -> Promotion:
    return Promotion(promoted=False, reason=reason)


def _compare(
    table: Table,
    splits: Splits,
    encoder: Pretrained,
    trained: Trained,
    config: Learning,
    current: Version,
    old: LoadedVersion,
) -> Promotion:
    """Score both champions on the test rows that the current version has not learned from."""
    target = table.snapshot.target
    assert target is not None
    assert old.champion is not None
    metric = choose_metric(config.metric, target)
    seen, challenger = seen_by(current, table.source, config), trained.load(encoder)
    unseen, is_cut = (splits.codes == TEST) & ~seen, False
    if table.snapshot.needs_challenger(config):
        later, start = rows_after(seen, unseen, table, splits, config)
        if later.sum() >= _MIN_ROWS:
            unseen = later
            with time_for("challenger", table, splits, config) as allowance:
                first = challenger, Boosting(**trained.evaluation.boosting)
                challenger = fit_challenger(table, splits, encoder, *first, start, config)
            is_cut = allowance.cut_short
    mask = sample_mask(unseen, _MAX_ROWS, config.seed)
    rows = splits.read(table, config, mask)
    theirs = _as_derived_by(current, old, table).take(mask).filter(rows.labelled)
    rows = rows.where(rows.labelled)
    if len(rows) < _MIN_ROWS or (target.classes and not np.ptp(rows.labels)):
        raise InputError(
            f"the {len(rows)} labelled rows that neither has trained on are too few. Retrain when "
            "more labels have arrived."
        )
    before = _aligned(old.champion.predict(theirs), target, metric)
    after = _aligned(challenger.predict(rows.frame), target, metric)
    score, current_score = (metric.score(rows.labels, p, rows.weights) for p in (after, before))
    if np.isnan([score, current_score]).any():
        raise InputError(f"the rows that neither has trained on have no {metric.title}.")
    if (tolerance := config.promotion.tolerance) is None:
        n_resamples = config.evaluation.resamples
        # Half of a 95% interval's half-width is about one standard error.
        tolerance = (
            paired_bootstrap(metric, rows, after, before, n_resamples, config.seed) or 0
        ) / 2
    evaluation = current.manifest.evaluation
    used = current.manifest.shortfall if evaluation and evaluation.metric == metric.name else 0
    told = (
        f"{metric.title} {score:.5g} against {current_score:.5g} for version {current.number}, on "
        f"{len(rows):,} rows that neither has trained on"
    ) + ", though the time budget cut the new model short" * is_cut
    return weigh_loss(metric.sign * (current_score - score), used, tolerance, told).replace(
        score=score, current_score=current_score, n_rows=len(rows), compared_with=current.number
    )


def weigh_loss(loss: float, shortfall: float, tolerance: float, told: str) -> Promotion:
    """Promote a version unless it would take the total loss beyond the tolerance.

    Args:
        loss: How much worse it is than the current version; negative if it is better.
        shortfall: What earlier promotions have lost, and later ones have not won back.
        told: The scores, in words.
    """
    earlier = f", of which earlier retrains have used {shortfall:.2g}" if shortfall else ""
    allowance = f" (tolerance {tolerance:.2g}{earlier})" if loss > 0 else ""
    if loss > 0 and shortfall + loss > tolerance:
        return held_back(f"It is worse: {told}{allowance}.")
    reason = f"It is no worse{allowance}: {told}."
    return Promotion(promoted=True, reason=reason, shortfall=max(shortfall + loss, 0))


def _as_derived_by(base: Version, old: LoadedVersion, table: Table) -> Source:
    """Return the run's rows with the derived columns that an earlier version expects.

    It gets the run's own logs and side tables. With its older ones, it would lose for lack of news.
    """
    snapshot, ours = table.snapshot, Derivation.load(table.files)
    if (ours.group, ours.lead) != (old.derivation.group, old.derivation.lead):
        raise InputError("their rows stand for different groups.")
    old.require_columns(snapshot.source, "that version")
    inputs, scratch, unread = NO_INPUTS, table.work.new_folder("compared"), []
    for each in old.derivation.sources:
        if (found := snapshot.inputs.like(each, loosely=True)) and {*each.columns} <= {
            *found.columns
        }:
            inputs = inputs.swapped(
                None, found.but(input=found.input.model_copy(update={"name": each.name}))
            )
        else:
            unread.append(each)
    if unread:
        known = since(base, Deleted.of(table.work.feature_set), scratch)
        wanted = as_now(unread, known.inputs, base.manifest.settings)[: len(unread)]
        inputs = PinnedInputs((*inputs, *pin(wanted, known, scratch, ignore)))
    inputs = inputs.with_gathered(old.inputs)
    # An earlier release may have let it see events early, which must not win it the comparison.
    clocks = {own.prefix: own.clock for own in Derivation.of(snapshot.plan).histories}
    histories = [
        own.model_copy(update={"clock": clocks.get(own.prefix, own.clock)})
        if not own.is_own_past
        else own
        for own in old.derivation.histories
    ]
    derivation = replace(old.derivation, histories=histories)
    return DerivedRows.of(derivation, snapshot.source, inputs, ignore).one_per_group()


def _aligned(predicted: pl.DataFrame, target: Target, metric: Metric) -> np.ndarray:
    """Order predictions by the target's classes. One that the model never met has probability 0."""
    if metric.of_classes and target.task == "binary":  # each model has its own threshold
        return np.nan_to_num(target.encode(predicted["prediction"]))[:, None]
    names = [f"proba_{name}" for name in target.class_names[-target.n_outputs :]] or ["prediction"]
    zeros = np.zeros(len(predicted))
    return np.column_stack([predicted.get_column(name, default=zeros) for name in names])


def _promoted(reason: str) -> Promotion:
    return Promotion(promoted=True, reason=reason)
