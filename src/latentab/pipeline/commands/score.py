"""``score``: the current version's scores for all active entities, sent to ``scoring.out``."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.applying.applier import Applier
from latentab.applying.loaded_version import LoadedVersion
from latentab.applying.stored import plainest
from latentab.base.errors import BlockedError, InputError, SilentLogError
from latentab.base.names import SOURCE_SUFFIX, given_name
from latentab.config import RunConfig
from latentab.data.clock import written
from latentab.databases.exports import distinct_values
from latentab.evaluation.predictor import Predictor
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.sent_scores import Sending, SentScores
from latentab.models.metrics import METRICS
from latentab.pipeline.commands.apply import derived_rows
from latentab.pipeline.commands.out_file import check_out, writing_to
from latentab.pipeline.commands.wanted import Wanted
from latentab.pipeline.forgetting.incoming import without_deleted
from latentab.pipeline.request import config_for, load_version
from latentab.pipeline.state.result import Warnings
from latentab.pipeline.state.work import feature_set_of
from latentab.pipeline.steps.outcomes import AS_SCORED, is_hindsight, key_of, subject_of
from latentab.places.database import is_database
from latentab.places.paths import absolute
from latentab.readers.source import Source, open_source

_RANK = "rank"


def check_scoring(config: RunConfig, home: Path) -> str:
    """Return where the scores go."""
    if config.scoring.out is None:
        raise InputError("the config has no scoring.out, which names the file or table for scores.")
    if config.target is None:
        raise InputError("scoring needs a label or a target.")
    check_out(config.scoring.out, home, config.places)
    return config.scoring.out


def send_scores(home: Path, config: RunConfig, at: str | None = None) -> dict[str, Any]:
    """Return what ``latentab score --json`` prints. ``config`` need not be the version's own."""
    out, wanted, warn = check_scoring(config, home), config.scoring, Warnings()
    version = FeatureSet.existing(home, feature_set_of(config, home).name).find(None)
    manifest, own = version.manifest, version.manifest.settings
    if not manifest.evaluation:
        raise InputError(f"{manifest.label} was made without a target, so it cannot score.")
    with writing_to(out, home, config.places) as draft:
        version.check()
        loaded = load_version(version, config)
        applier = Wanted(True, wanted.reasons).applier(version, loaded)
        assert applier.champion is not None
        rows = _asked(version, loaded, applier, config, at, warn)
        made = pl.concat(_applied(replace(applier, reasons=None), rows))
        scores = _ranked(made, applier.champion)
        is_sent = (scores[_RANK] <= (wanted.top or len(scores))).to_numpy()
        sent = scores.filter(is_sent)
        if wanted.reasons:
            top = Source.of(rows.take(is_sent), rows.label) if wanted.top else rows
            sent = sent.hstack(pl.concat(_applied(applier, top)).drop(made.columns))
        keys, number = rows.read(key_of(own)), pl.lit(version.number, pl.Int64)
        now = datetime.now(UTC)
        sent = sent.with_columns(**({} if own.label else {"scored_at": now}), version=number)
        named = [v.alias(v.name + SOURCE_SUFFIX * (v.name.lower() in sent.columns)) for v in keys]
        by_rank = sent[_RANK].arg_sort()
        pl.DataFrame(named).filter(is_sent).hstack(sent)[by_rank].write_parquet(draft)
    time = written(keys[str(own.time)][0] if own.label else now.replace(microsecond=0))
    assert time is not None
    sending = Sending(
        file=f"scores/{now:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}.parquet",
        time=time,
        version=version.number,
        asked=subject_of(own, applier.champion.target),
        n_rows=len(scores),
        n_sent=len(sent),
    )
    as_scored = _as_scored(made, applier.champion, manifest.evaluation.metric)
    kept = {"_score": scores["score"], "_rank": scores[_RANK], AS_SCORED: as_scored}
    _keep(version.feature_set, sending, keys.with_columns(**kept))
    return {
        "name": manifest.name,
        "version": version.number,
        "path": absolute(out),
        "time": time,
        "n_scored": len(scores),
        "n_rows": len(sent),
        "warnings": list(warn),
    }


def _asked(
    version: Version,
    loaded: LoadedVersion,
    applier: Applier,
    config: RunConfig,
    at: str | None,
    warn: Warnings,
) -> Source:
    """Return the rows to score, with their derived columns."""
    manifest, own = version.manifest, version.manifest.settings
    if not own.label:
        if at is not None:
            raise InputError(f"{manifest.label} has no question, so its rows have their own times.")
        return _unanswered(version, config.data)
    if at not in (None, "now") and is_hindsight(str(at), version, loaded):
        raise InputError(
            f"{manifest.label} already knows what followed {at}, so those scores would be no "
            "forecast, and are not sent. Use 'latentab predict --at' or 'latentab backtest'."
        )
    settings = config_for(manifest, manifest.data.location, {})
    derived = derived_rows(version, loaded, applier, settings, {}, None, at or "now", warn)
    limit = config.monitor.block.log_silence
    for name, silence in derived.silences().items():
        if limit is not None and silence > limit:
            raise SilentLogError(
                f"the log {name!r} has been silent for {silence:.3g} times its longest pause, and "
                f"monitor.block.log_silence is {limit:g}."
            )
        if silence > (config.monitor.warn.log_silence or np.inf):
            warn(f"the log {name!r} has been silent for {silence:.3g} times its longest pause.")
    return derived.members


def _unanswered(version: Version, data: str) -> Source:
    """Return the stored rows that have no label yet and, for an entity, only its latest row.

    The store keeps an entity that has gone from its table in a database, but it is not scored.
    """
    own, stored = version.manifest.settings, open_source(version.data)
    stored = without_deleted(stored, Deleted.of(version.feature_set))
    labels = stored.read([str(own.target)]).to_series()
    wanted = labels.fill_nan(None).is_null() if labels.dtype.is_float() else labels.is_null()
    if len(key_of(own)) == 2:
        ids, times = stored.read(key_of(own))
        both = pl.DataFrame({"id": ids, "time": times})
        wanted &= both.select(pl.col("time") == pl.max("time").over("id")).to_series()
    if own.stored_key and is_database(data):
        ids = stored.read(own.stored_key[:1]).to_series()
        present = distinct_values(data, given_name(ids.name))
        wanted &= plainest(ids).is_in(plainest(present).implode())
    return Source.of(stored.take(wanted.fill_null(False).to_numpy()), version.manifest.label)


def _applied(applier: Applier, rows: Source) -> Iterator[pl.DataFrame]:
    names = applier.model.preprocessor.columns.names
    for batch in rows.batches(names, 16_384):
        yield pl.DataFrame(applier(batch, names).columns)


def _ranked(made: pl.DataFrame, champion: Predictor) -> pl.DataFrame:
    """The score is the predicted number, or the probability of the positive or likeliest class."""
    shares, task = made.drop("prediction"), champion.target.task
    if task == "multiclass":
        score, rest = shares.max_horizontal(), made
    else:
        score, rest = made.to_series(-1), made[:, :1] if task == "binary" else pl.DataFrame()
    if not score.is_finite().all():
        raise BlockedError("some scores are not finite numbers, so none is sent.")
    rank = score.rank("ordinal", descending=True).cast(pl.Int64)
    return pl.DataFrame([score.alias("score"), rank.alias(_RANK), *rest])


def _as_scored(made: pl.DataFrame, champion: Predictor, metric: str) -> pl.Series:
    predictions = made[:, -champion.target.n_outputs :].to_numpy().astype(np.float64)
    return pl.Series(champion.decision.as_scored(predictions, METRICS[metric]))


def _keep(feature_set: FeatureSet, sending: Sending, rows: pl.DataFrame) -> None:
    """Scoring the same moment again replaces the record of it, as it replaced the scores."""
    if rows.is_empty():
        return
    with feature_set.storage.lock():
        record, deleted = SentScores.of(feature_set), Deleted.of(feature_set)
        replaced = [each for each in record.sendings if each.time == sending.time]
        if replaced:
            feature_set.storage.remove([each.file for each in replaced])
        record.sendings = [*(each for each in record.sendings if each not in replaced), sending]
        record.save(feature_set)  # first, so that a purge knows of every file
        sending.save_rows(feature_set, without_deleted(Source.of(rows, ""), deleted).read())
