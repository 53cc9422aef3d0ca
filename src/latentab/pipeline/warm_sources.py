"""Finding what a warm start names, and whether it has seen labels that this run must not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.config import RunConfig, names_a_file
from latentab.data.kinds import as_clock, kind_of
from latentab.data.split import TEST, TRAIN, VALIDATION
from latentab.encoders.inputs import FIRST_LEVEL
from latentab.errors import InputError, quoted
from latentab.feature_store.layout import MANIFEST, VersionFolder, find_version
from latentab.learned.folds import is_cross_fitted
from latentab.learned.lookup import Lookup
from latentab.learned.model import FeatureModel
from latentab.learned.warm_start import WarmStart, lookups_of
from latentab.pipeline.exposure import seen_by
from latentab.pipeline.job import Job, log
from latentab.pipeline.ledger import read_ledger, split_codes
from latentab.preprocessing.columns import Columns
from latentab.readers.source import blaming


@dataclass(frozen=True)
class WarmSource:
    label: str
    lookups: dict[str, Lookup]
    model: FeatureModel | None
    spaces: list[str | None]
    """Of the encoder that made it and of all which that started from; None for a stranger's."""


def open_sources(config: RunConfig, home: Path) -> list[WarmSource]:
    with blaming("warm_start"):
        return [_open(reference, config, home) for reference in config.warm_start]


def pinned(job: Job) -> list[WarmSource]:
    """The same versions at every step, even if ``current`` moves meanwhile."""
    if (references := job.read("warm_sources")) is None:
        references = [source.label for source in open_sources(job.config, job.home)]
        job.write("warm_sources", references)
    return open_sources(job.config.model_copy(update={"warm_start": references}), job.home)


def combine(sources: Sequence[WarmSource]) -> WarmStart | None:
    """Where several have a column, the first wins."""
    if not sources:
        return None
    lookups = {
        name: lookup for source in reversed(sources) for name, lookup in source.lookups.items()
    }
    origins = {name: source.label for source in reversed(sources) for name in source.lookups}
    return WarmStart(lookups, origins, sources[0].model)


def review(job: Job, columns: Columns) -> dict[str, Any] | None:
    """Say what carries over, warn of exposed labels, and return both for the manifest."""
    sources = pinned(job)
    if (start := combine(sources)) is None:
        return None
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
        matched[name] = {
            "source": start.origins[name],
            "known": n_known,
            "new": len(ours[name].levels) - n_known,
        }
        log.info(
            "Warm start of %r from %s: %d known and %d new categories",
            name,
            *matched[name].values(),
        )
        if not n_known:
            job.warn(f"no value of {name!r} is in {start.origins[name]}, so all start fresh.")
    spaces = list(dict.fromkeys(space for source in sources for space in source.spaces))
    return {
        "sources": [source.label for source in sources],
        "spaces": spaces,
        "columns": matched,
        **_exposure(job, spaces),
    }


def _open(reference: str, config: RunConfig, home: Path) -> WarmSource:
    if names_a_file(reference):
        lookup, origin = Lookup.read(reference)
        unknown = [] if config.warm_start_is_label_free else [None]
        return WarmSource(
            reference, {lookup.values.name: lookup}, None, origin.get("spaces", unknown)
        )
    version = find_version(home, reference)[1]
    manifest, model = version.manifest(), FeatureModel.load(version.encoder)
    label = f"{manifest['name']}@{manifest['version']}"
    assert model.network is not None
    # One member's vectors, since only those fit that member's layers.
    if not (lookups := lookups_of(model, model.network.serving[:1])):
        raise InputError(f"{label} has no category vectors: its encoder is {model.network.name}.")
    return WarmSource(label, lookups, model, spaces_behind(manifest["space"], manifest["encoder"]))


def spaces_behind(space: str, encoder: dict[str, Any]) -> list[str | None]:
    """The spaces whose labels have shaped an encoder, given its record in the manifest."""
    return ([space] if encoder["uses_labels"] else []) + (encoder["warm_start"] or {}).get(
        "spaces", []
    )


def _exposure(job: Job, spaces: Sequence[str | None]) -> dict[str, Any]:
    table, codes = job.source(), split_codes(read_ledger(job))
    versions = {version.manifest()["space"]: version for version in _versions_in(job.home)}
    seen = np.zeros(table.n_rows, bool)
    times = [
        versions[s].manifest()["encoder"]["latest_label_time"] for s in spaces if s in versions
    ]
    latest, from_the_future = _latest(job, times, codes)
    for version in (versions[space] for space in spaces if space in versions):
        seen |= seen_by(version, table, job.config)
    seen &= table.read([str(job.config.target)]).to_series().is_not_null().to_numpy()
    n_held_out = int((seen & np.isin(codes, (VALIDATION, TEST))).sum())
    n_in_folds = int((seen & (codes == TRAIN)).sum()) if is_cross_fitted(job.config) else 0
    untraced = any(space not in versions for space in spaces)
    if n_held_out or n_in_folds:
        job.warn(
            f"label-exposed: the warm start has seen the labels of {n_held_out:,} validation and "
            f"test rows, and of {n_in_folds:,} training rows that folds leave out. Scores will be "
            "too good."
        )
    if from_the_future:
        job.warn(
            f"label-exposed: the warm start has seen labels up to {latest}, which is after the "
            "held-out rows begin."
        )
    if untraced:
        job.warn(
            "label-exposed, for all that can be told: part of the warm start comes from no version "
            "in this home, so the rows that it saw are unknown. For a lookup that was made without "
            "labels, set warm_start_is_label_free."
        )
    return {
        "held_out_rows_seen": n_held_out,
        "fold_rows_seen": n_in_folds,
        "untraced": untraced,
        "exposed": bool(n_held_out or n_in_folds or untraced or from_the_future),
        "spoils_verdict": bool(n_held_out or untraced or from_the_future),
        "latest_label_time": latest,
    }


def _latest(job: Job, times: Sequence[Any], codes: np.ndarray) -> tuple[Any, bool]:
    """The latest of the sources' label times, and whether a held-out row is no later."""
    if job.config.time is None:
        return None, False
    own = (
        job.source().read([job.config.time]).to_series().filter(np.isin(codes, (VALIDATION, TEST)))
    )
    comparable = [
        t for t in times if isinstance(t, float if kind_of(own.dtype) == "number" else str)
    ]
    if not comparable:
        return None, False
    return max(comparable), bool((as_clock(own) <= as_clock(pl.Series([max(comparable)]))[0]).any())


def _versions_in(home: Path) -> Iterator[VersionFolder]:
    return (VersionFolder(path.parent) for path in sorted(home.glob(f"store/*/v*/{MANIFEST}")))
