"""What ``embed`` and ``predict`` are asked for, and the ``Applier`` that makes it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from latentab.applying.applier import Applier
from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import InputError
from latentab.evaluation.predictor import Predictor
from latentab.explanation.reasons import MAX_BACKGROUND, MAX_REASONS, Reasons
from latentab.explanation.sources import source_columns
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan_some
from latentab.readers.source import Source


@dataclass(frozen=True)
class Wanted:
    """The learned columns, unless ``predict`` is set. The others are options of ``predict``."""

    predict: bool = False
    reasons: int | None = None
    interval: float | None = None

    def applier(self, version: Version, loaded: LoadedVersion) -> Applier:
        champion, reasons = loaded.champion if self.predict else None, None
        if champion and self.interval is not None:
            _check_interval(champion, self.interval, version.manifest.label)
        if champion and self.reasons is not None:
            explainer = _reasons(version, loaded, champion, self.reasons)
            reasons = partial(explainer.columns, count=self.reasons)
        seen = np.load(version.training_hashes)
        if champion:
            model = champion.feature_model
            return Applier(model, loaded.derivation, seen, champion, self.interval, reasons)
        return Applier(loaded.model, loaded.derivation, seen, training_folds=loaded.training_folds)


def _check_interval(champion: Predictor, level: float, label: str) -> None:
    if champion.target.classes:
        raise InputError(f"--interval is for a numeric target, and {label} predicts classes.")
    if champion.decision.spread is None:
        raise InputError(f"{label} has no record of its errors. --interval needs a retrain.")
    champion.decision.spread.reach(np.zeros(0), level)


def _reasons(version: Version, loaded: LoadedVersion, champion: Predictor, count: int) -> Reasons:
    """The background is the training rows with the smallest keys, which is a random sample."""
    columns, label = loaded.model.preprocessor.columns, version.manifest.label
    with version.explaining_damage():
        rows = scan_some(version).bottom_k(MAX_BACKGROUND, by=[pl.col("_split") != "train", "_key"])
        sample = pick(rows.sort("_key"), [*columns.names, *loaded.needs], label).collect()
    sources = source_columns(columns, loaded.derivation, Source.of(sample, label))
    if not 1 <= count <= (most := min(len(sources), MAX_REASONS)):
        raise InputError(f"--reasons must be from 1 to {most} for {label}, got {count}.")
    return Reasons(champion, sources, columns.transform(sample))
