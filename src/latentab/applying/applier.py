"""The one way in for rows that a fitted model is applied to, from a file or from memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from latentab.base.errors import InputError, Warn
from latentab.data.spelling import matching_names
from latentab.derived.derivation import Derivation
from latentab.derived.groups import missing_members
from latentab.derived.rows import DerivedRows
from latentab.encoders.inputs import Inputs
from latentab.evaluation.predictor import Predictor
from latentab.inputs.collection import PinnedInputs
from latentab.learned.folds import NO_FOLD
from latentab.learned.model import FeatureModel
from latentab.learned.training_folds import TrainingFolds
from latentab.preprocessing.doubts import Doubts
from latentab.preprocessing.typed_rows import TypedRows
from latentab.readers.frames import Table, as_frame
from latentab.readers.source import Source

Outputs = dict[str, np.ndarray]
_BLOCK_ROWS = 64


@dataclass(frozen=True)
class Applied:
    columns: Outputs
    doubts: Doubts
    n_training_rows: int
    n_exposed: int = 0
    """The training rows whose values come from models that have seen their labels."""


@dataclass(frozen=True)
class Applier:
    """Makes the learned columns or, with a ``champion``, its predictions."""

    model: FeatureModel
    derivation: Derivation = field(default_factory=Derivation)
    training_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    champion: Predictor | None = None
    interval: float | None = None
    reasons: Callable[[Inputs], Outputs] | None = None
    training_folds: TrainingFolds = field(default_factory=TrainingFolds)

    @cached_property
    def needs(self) -> dict[str, str]:
        """The source columns that rows must have, with the types that they had in training."""
        return self.derivation.needed_for(self.model.preprocessor.columns.types)

    def derive(self, given: Source, inputs: PinnedInputs, warn: Warn) -> DerivedRows:
        if problem := missing_members(inputs, given, self.derivation.grouped_by):
            raise InputError(f"{given.label}: {problem}")
        rows = DerivedRows.of(self.derivation, given, inputs, warn)
        rows.check_logs()
        return rows

    def __call__(self, table: Table, names: Sequence[str]) -> Applied:
        """Take rows that have their derived columns. ``names`` are those of the table's columns."""
        rows, known = (
            TypedRows.read(self.model.preprocessor.columns, table, names),
            self.training_hashes,
        )
        folds, is_seen = np.full(len(table), NO_FOLD), np.zeros(len(table), bool)
        if len(known) or self.training_folds:
            is_seen = known.searchsorted(hashes := rows.hashes(), "right") > known.searchsorted(
                hashes
            )
            present = [name for name in self.training_folds.columns if name in names]
            beside = as_frame(table, names, present) if present else pl.DataFrame()
            folds = self.training_folds.find(hashes, beside)
        made = self.outputs(rows.typed, folds) | (self.reasons(rows.typed) if self.reasons else {})
        n_exposed = (is_seen & (folds == NO_FOLD)).sum()
        return Applied(made, rows.doubts(), int(is_seen.sum()), int(n_exposed))

    def apply(
        self, table: Table, names: Sequence[str], inputs: PinnedInputs, warn: Warn
    ) -> Applied:
        """Take a whole frame of source rows, derive their columns, and give all the warnings."""
        wanted = {
            *self.needs,
            *self.derivation.optional,
            *inputs.row_columns,
            *self.training_folds.columns,
        }
        renamed = matching_names(names, wanted)
        names = [renamed.get(name, name) for name in names]
        if self.derivation:
            given = Source.of(as_frame(table, names, wanted), "the input")
            table = self.derive(given, inputs, warn).one_per_member().read()
            names = table.columns
        found = self(table, names)
        for message in found.doubts.messages(self.model.preprocessor.columns, "the model"):
            warn(message)
        return found

    def outputs(self, typed: Inputs, folds: np.ndarray | None = None) -> Outputs:
        # SIMD instructions round the last few rows of a batch differently from the rest, but a
        # row's values must not depend on its place. So the last row is repeated to fill a block.
        if (n_rows := len(typed)) > 1 and n_rows % _BLOCK_ROWS:
            filled = np.minimum(np.arange(n_rows + -n_rows % _BLOCK_ROWS), n_rows - 1)
            typed, folds = typed[filled], None if folds is None else folds[filled]
        if self.champion:
            features = self.champion.feature_model.features_of(typed)
            made = self.champion.outputs(features, self.interval)
        else:
            made = self.model.outputs(self.model.features_of(typed, folds))
        return {name: values[:n_rows] for name, values in made.items()}
