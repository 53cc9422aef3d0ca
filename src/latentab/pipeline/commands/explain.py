"""``explain``: a version's champion, on the stored rows that it has not learned from."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import polars as pl

from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import InputError
from latentab.base.names import stored_name
from latentab.config import Learning
from latentab.data.kinds import kind_of
from latentab.data.rows import Rows
from latentab.data.split import sample_mask
from latentab.explanation.explaining import THOROUGH, explain_champion
from latentab.explanation.record import Explanation
from latentab.feature_store.layout import Version
from latentab.pipeline.stored.seen_rows import learned_from
from latentab.pipeline.stored.weights import MIN_ROWS, usable_weights
from latentab.readers.source import blaming, open_source

log = logging.getLogger("latentab")


def explain_version(version: Version, slices: Sequence[str]) -> dict[str, Any]:
    """``slices`` names columns to slice by, besides those in the version's settings."""
    manifest, label = version.manifest, version.manifest.label
    if not manifest.evaluation:
        raise InputError(f"{label} was made without a target, so it has no champion to explain.")
    version.check("encoder", "champion", "derived", "data", "explanation.json")
    loaded, config = LoadedVersion.of(version), manifest.settings
    named = list(dict.fromkeys([*config.slices, *map(stored_name, slices)]))
    config = config.model_copy(update={"slices": named})
    with blaming(label):
        rows = _unlearned_rows(version, loaded, config)
        is_fresh = len(rows) >= (MIN_ROWS if manifest.encoder.refitted else 2)
        if is_fresh:
            assert loaded.champion is not None
            found = explain_champion(loaded.champion, loaded.derivation, rows, config, THOROUGH)
        else:
            found = _from_training(version, len(rows), named)
    return {
        "name": manifest.name,
        "version": manifest.version,
        "champion": manifest.evaluation.champion.title,
        "measured": "now" if is_fresh else "at training",
        "named_slices": named,
        **found.as_json(),
    }


def _unlearned_rows(version: Version, loaded: LoadedVersion, config: Learning) -> Rows:
    stored, target = open_source(version.data, label=version.manifest.label), loaded.model.target
    assert target is not None
    for name in config.slices:
        stored.require(name, "given as slices")
        if kind_of(dtype := stored.schema[name]) == "other":
            raise InputError(f"column {name!r} (slices) cannot have type {dtype}.")
    ledger = stored.read([target.column, "_key", "_split", "_fold"])
    # A new row has a fold only if it is a copy of a training row.
    is_copy = (pl.col("_split") == "new") & pl.col("_fold").is_not_null()
    excluded = ledger.select(is_copy | pl.col("_split").is_in(["train", "validation"])).to_series()
    wanted = ~excluded.to_numpy() & ~learned_from(version, ledger)
    wanted &= ledger.to_series().is_not_null().to_numpy()
    roles = filter(None, (target.column, config.id, config.time, config.group, config.weight))
    names = [*loaded.model.preprocessor.columns.names, *loaded.needs, *config.slices, *roles]
    frame = stored.take(sample_mask(wanted, THOROUGH.rows, config.seed), names)
    rows = Rows.of(frame, usable_weights(frame, config), target)
    if config.time and kind_of(frame.schema[config.time]) != "number":
        rows = rows.as_of(time.time())
    return rows.where(rows.labelled)


def _from_training(version: Version, n_rows: int, named: Sequence[str]) -> Explanation:
    """A refitted champion has learned from the test rows, but the run explained it before that."""
    cause = f"its champion has learned from all but {n_rows} of the labelled rows"
    found = Explanation.load(version.explanation)
    if found is None or not {*named} <= {each.column for each in found.slices}:
        raise InputError(f"{cause}. Add at least {MIN_ROWS} newer labels with update.")
    log.warning("%s, so this is the explanation from training, before any refit.", cause)
    return found
