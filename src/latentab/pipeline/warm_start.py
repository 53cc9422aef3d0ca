"""The versions and lookup files that a warm start names, and the labels that they have seen."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import InputError, quoted
from latentab.config import Learning, Roles
from latentab.config.loading import names_a_file
from latentab.data.kinds import as_clock, kind_of
from latentab.data.split import TEST, TRAIN, VALIDATION
from latentab.encoders.inputs import FIRST_LEVEL
from latentab.feature_store.layout import FeatureSet, Version, find_version
from latentab.feature_store.manifest import EncoderRecord, WarmColumn, WarmStartRecord
from latentab.learned.folds import is_cross_fitted
from latentab.learned.lookup import Lookup
from latentab.learned.model import FeatureModel
from latentab.learned.warm_start import WarmStart, lookups_of
from latentab.pipeline.state.result import Warnings
from latentab.pipeline.stored.seen_rows import seen_by
from latentab.preprocessing.columns import Columns
from latentab.readers.source import Source, blaming

log = logging.getLogger("latentab")


@dataclass(frozen=True)
class WarmSource:
    label: str
    lookups: dict[str, Lookup]
    model: FeatureModel | None
    spaces: list[str | None]
    """The spaces of the encoders whose labels have shaped it. None stands for an unknown one."""


def open_sources(config: Learning, home: Path) -> list[WarmSource]:
    with blaming("warm_start"):
        return [_open(reference, config, home) for reference in config.warm_start]


def combine(sources: Sequence[WarmSource]) -> WarmStart | None:
    """Merge the sources. Where several have vectors for a column, the first one's are used."""
    if not sources:
        return None
    lookups = {
        name: lookup for source in reversed(sources) for name, lookup in source.lookups.items()
    }
    origins = {name: source.label for source in reversed(sources) for name in source.lookups}
    return WarmStart(lookups, origins, sources[0].model)


def review(
    sources: Sequence[WarmSource],
    columns: Columns,
    table: Source,
    split: np.ndarray,
    config: Learning,
    home: Path,
    warn: Warnings,
) -> WarmStartRecord | None:
    """Say which vectors carry over, and warn if they have seen labels that this run must not."""
    if (start := combine(sources)) is None:
        return None
    spaces = list(dict.fromkeys(space for source in sources for space in source.spaces))
    matched = _matched_columns(sources, start, columns, warn)
    by_space = {v.manifest.space: v for found in FeatureSet.all_in(home) for v in found.versions()}
    versions = [by_space[space] for space in spaces if space in by_space]
    n_held_out, n_in_folds = _count_seen(versions, table, split, config)
    latest, from_the_future = _latest_label(versions, table, split, config)
    if n_held_out or n_in_folds:
        warn(
            f"label-exposed: the warm start has seen the labels of {n_held_out:,} validation and "
            f"test rows, and of {n_in_folds:,} training rows that folds leave out. Scores will be "
            "too good."
        )
    if from_the_future:
        warn(
            f"label-exposed: the warm start has seen labels up to {latest}, which is after the "
            "held-out rows begin."
        )
    if untraced := len(versions) < len(spaces):
        warn(
            "label-exposed, as far as can be told: part of the warm start comes from no version "
            "in this home, so the rows that it saw are unknown. For a lookup that was made without "
            "labels, set warm_start_is_label_free."
        )
    return WarmStartRecord(
        sources=[source.label for source in sources],
        spaces=spaces,
        columns=matched,
        held_out_rows_seen=n_held_out,
        fold_rows_seen=n_in_folds,
        untraced=untraced,
        exposed=bool(n_held_out or n_in_folds or untraced or from_the_future),
        spoils_verdict=bool(n_held_out or untraced or from_the_future),
        latest_label_time=latest,
    )


def spaces_behind(space: str, encoder: EncoderRecord) -> list[str | None]:
    """Return the spaces of the encoders whose labels have shaped this one, itself included."""
    inherited = encoder.warm_start.spaces if encoder.warm_start else []
    return [space, *inherited] if encoder.uses_labels else inherited


def _open(reference: str, config: Learning, home: Path) -> WarmSource:
    if names_a_file(reference):
        lookup, origin = Lookup.read(reference)
        unknown = [] if config.warm_start_is_label_free else [None]
        return WarmSource(
            reference, {lookup.values.name: lookup}, None, origin.get("spaces", unknown)
        )
    version = find_version(home, reference)[1]
    version.check("encoder")
    manifest, model = version.manifest, LoadedVersion.of(version).model
    label = manifest.label
    assert model.network is not None
    # Take the vectors of one cross-fitted network, since only those fit that network's layers.
    if not (lookups := lookups_of(model, model.network.serving[:1])):
        raise InputError(f"{label} has no category vectors: its encoder is {model.network.name}.")
    return WarmSource(label, lookups, model, spaces_behind(manifest.space, manifest.encoder))


def _matched_columns(
    sources: Sequence[WarmSource], start: WarmStart, columns: Columns, warn: Warnings
) -> dict[str, WarmColumn]:
    ours = {column.name: column for column in columns.categories}
    for source in sources:
        if not ours.keys() & source.lookups.keys():
            raise InputError(
                f"warm_start: {source.label} has vectors for {quoted(source.lookups)}, but the "
                f"category columns here are {quoted(ours, 24) or 'none'}."
            )
    matched = {}
    for name in (name for name in ours if name in start.lookups):
        n_known = int((start.matches(ours[name])[0] >= FIRST_LEVEL).sum())
        origin, n_new = start.origins[name], len(ours[name].levels) - n_known
        matched[name] = WarmColumn(source=origin, known=n_known, new=n_new)
        log.info(
            "Warm start of %r from %s: %d known and %d new categories", name, origin, n_known, n_new
        )
        if not n_known:
            warn(f"no value of {name!r} is in {origin}, so all start fresh.")
    return matched


def _count_seen(
    versions: Sequence[Version], table: Source, split: np.ndarray, config: Learning
) -> tuple[int, int]:
    """Count the held-out rows, and the cross-fitted training rows, whose labels they have seen."""
    seen = np.zeros(table.n_rows, bool)
    for version in versions:
        seen |= seen_by(version, table, config)
    seen &= table.read([str(config.target)]).to_series().is_not_null().to_numpy()
    n_in_folds = int((seen & (split == TRAIN)).sum()) if is_cross_fitted(config) else 0
    return int((seen & np.isin(split, (VALIDATION, TEST))).sum()), n_in_folds


def _latest_label(
    versions: Sequence[Version], table: Source, split: np.ndarray, config: Roles
) -> tuple[Any, bool]:
    """Return the time of the last label that they saw, and whether a held-out row is that early."""
    if config.time is None:
        return None, False
    own = table.read([config.time]).to_series().filter(np.isin(split, (VALIDATION, TEST)))
    kind = float if kind_of(own.dtype) == "number" else str
    times = (version.manifest.encoder.latest_label_time for version in versions)
    comparable: list[Any] = [time for time in times if isinstance(time, kind)]
    if not comparable:
        return None, False
    return max(comparable), bool((as_clock(own) <= as_clock(pl.Series([max(comparable)]))[0]).any())
