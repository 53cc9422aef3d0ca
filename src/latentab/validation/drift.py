"""Measuring how far new rows and their embeddings have drifted from a reference sample."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import chdtri

from latentab import formats
from latentab.config.sections import Limits, MonitorSettings
from latentab.encoders.inputs import FIRST_LEVEL, UNSEEN
from latentab.learned.model import FeatureModel, Features

SAMPLE_ROWS = 10_000
ACTIONS = ("warn", "retrain", "block")
_N_BINS, _MIN_ROWS_FOR_SPREAD = 10, 30
# An embedding dimension has collapsed if its standard deviation falls below this fraction of its
# reference value.
_COLLAPSE = 0.01
# Without any drift, about this fraction of batches still measure above zero in some column.
_FALSE_ALARMS = 0.01
_WORDS = {
    "input_drift": "input drift",
    "embedding_drift": "embedding drift",
    "unseen_share": "the share of unseen categories",
    "non_finite_share": "the share of rows with non-finite learned values",
    "performance_drop": "the drop in the champion's score on the new labels, beyond chance,",
    "collapsed_share": "the share of collapsed dimensions",
    "log_silence": "the log may have stopped growing: the time from its last event to the newest "
    "row, as a multiple of its longest pause,",
}
Reading = dict[str, Any]


@dataclass(frozen=True)
class Profile:
    """Histograms of the reference rows, for each input column and each embedding dimension.

    Each has ``edges`` and ``counts``. A categorical column also has ``unseen``, the fraction of its
    values that were not seen in training. A dimension also has ``spread``, its standard deviation.
    """

    inputs: dict[str, dict[str, Any]]
    embedding: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, model: FeatureModel, rows: pl.DataFrame, ignored: Collection[str]) -> Self:
        """Summarise the reference ``rows``, leaving out the ``ignored`` columns."""
        features = model.features(rows)
        inputs, embedding = {}, {}
        for name, (values, is_category) in _input_values(model, features).items():
            if name not in ignored:
                # A categorical column gets one bin each for unseen values, missing values and its
                # most frequent levels, and one more for all other levels.
                edges = np.arange(FIRST_LEVEL + _N_BINS) + 0.5 if is_category else _deciles(values)
                unseen = {"unseen": float((values == UNSEEN).mean())} if is_category else {}
                inputs[name] = _histogram(values, edges) | unseen
        for name, values in zip(model.embedding_columns, features.embedding.T, strict=True):
            spread = float(np.nan_to_num(values.std()))
            embedding[name] = _histogram(values, _deciles(values)) | {"spread": spread}
        return cls(inputs, embedding)

    def measure(
        self, model: FeatureModel, rows: pl.DataFrame, ignored: Collection[str], size: int
    ) -> dict[str, dict[str, float]]:
        """Compare ``rows`` with the reference, and return ``{measure: {column: value}}``.

        ``size`` is how many independent rows they are worth.
        """
        features = model.features(rows)
        inputs = {
            name: values
            for name, (values, _) in _input_values(model, features).items()
            if name in self.inputs and name not in ignored
        }
        dimensions = dict(zip(model.embedding_columns, features.embedding.T, strict=True))
        live = [name for name, found in self.embedding.items() if found["spread"] > 0]
        flat = [n for n in live if dimensions[n].std() < _COLLAPSE * self.embedding[n]["spread"]]
        telling = size >= _MIN_ROWS_FOR_SPREAD and live
        return {
            "input_drift": {
                n: _drift(self.inputs[n], v, size, len(inputs)) for n, v in inputs.items()
            },
            "embedding_drift": {
                n: _drift(self.embedding[n], v, size, len(dimensions))
                for n, v in dimensions.items()
            },
            "unseen_share": {
                name: max(float((values == UNSEEN).mean()) - self.inputs[name]["unseen"], 0.0)
                for name, values in inputs.items()
                if "unseen" in self.inputs[name]
            },
            "collapsed_share": {"": len(flat) / len(live)} if telling else {},
        }

    def save(self, path: Path) -> None:
        formats.write("profile", path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**formats.read("profile", path))


def judge(measured: dict[str, dict[str, float]], settings: MonitorSettings) -> list[Reading]:
    """Compare each drift measure with its limits, and return one reading for each measure.

    A reading has the largest value, the worst columns, and the most severe action whose limit is
    exceeded, if any.
    """
    readings = []
    for kind in Limits.model_fields:
        by_column = measured.get(kind, {})
        worst = sorted((n for n in by_column if by_column[n]), key=lambda n: -by_column[n])[:5]
        value = by_column[worst[0]] if worst else 0.0
        limits = {action: getattr(getattr(settings, action), kind) for action in ACTIONS}
        passed = [action for action, limit in limits.items() if limit is not None and value > limit]
        readings.append(
            {
                "name": kind,
                "value": value,
                "columns": {name: by_column[name] for name in worst if name},
                "action": passed[-1] if passed else None,
                "limit": limits[passed[-1]] if passed else None,
            }
        )
    return readings


def sentence(reading: Reading) -> str:
    """Return the message for a reading that exceeds a limit."""
    where = "".join(f" in {name!r}" for name in list(reading["columns"])[:1])
    return (
        f"{_WORDS[reading['name']]} is {reading['value']:.3g}{where}, above "
        f"monitor.{reading['action']}.{reading['name']} ({reading['limit']:g})."
    )


def _input_values(model: FeatureModel, features: Features) -> dict[str, tuple[np.ndarray, bool]]:
    """Return each numeric or categorical feature's values, and whether it is categorical.

    Dates are left out because they always drift. Free text is left out too.
    """
    columns, typed = model.preprocessor.columns, features.typed
    numbers = zip((columns.columns[i] for i in typed.sources), typed.numbers.T, strict=True)
    found = {column.name: (values, False) for column, values in numbers if column.role == "number"}
    codes = zip(columns.categories, typed.codes.T, strict=True)
    return found | {column.name: (values, True) for column, values in codes}


def _deciles(values: np.ndarray) -> np.ndarray:
    """Return bin edges at the deciles. A value that many rows share gets a bin of its own."""
    if not len(present := values[np.isfinite(values)]):
        return np.zeros(0)
    cuts = np.quantile(present, np.arange(1, _N_BINS) / _N_BINS, method="nearest")
    shared = [cut for cut in np.unique(cuts) if (present == cut).mean() >= 0.5 / _N_BINS]
    return np.union1d(cuts, np.nextafter(np.array(shared, cuts.dtype), cuts.dtype.type(-np.inf)))


def _histogram(values: np.ndarray, edges: np.ndarray) -> dict[str, Any]:
    bins = np.where(np.isfinite(values), np.searchsorted(edges, values), len(edges) + 1)
    return {"edges": edges.tolist(), "counts": np.bincount(bins, None, len(edges) + 2).tolist()}


def _drift(before: dict[str, Any], values: np.ndarray, size: int, n_columns: int) -> float:
    """Return the population stability index (PSI), minus what sampling noise could explain.

    For samples of sizes n and m from one distribution, ``PSI / (1/n + 1/m)`` follows a chi-squared
    distribution. A high quantile of that, Bonferroni-corrected for ``n_columns``, is subtracted.
    """
    counts = np.array([before["counts"], _histogram(values, np.array(before["edges"]))["counts"]])
    counts, sizes = counts[:, counts.any(axis=0)], np.array([counts[0].sum(), size])
    if counts.shape[1] < 2:
        return 0.0
    old, new = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
    chance = chdtri(counts.shape[1] - 1, _FALSE_ALARMS / n_columns) * (1 / sizes).sum()
    return max(float(((new - old) * np.log(new / old)).sum() - chance), 0.0)
