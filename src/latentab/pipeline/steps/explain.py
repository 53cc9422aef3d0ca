"""The explain step: what the champion relies on, and where it is weak, on the test rows."""

from dataclasses import dataclass, replace

import numpy as np

from latentab.config import Learning
from latentab.data.split import TEST, sample_mask
from latentab.derived.derivation import Derivation
from latentab.explanation.explaining import QUICK, explain_champion
from latentab.pipeline.state.result import StepResult, files_in_step
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.pretrain import Pretrained
from latentab.pipeline.steps.split import Splits
from latentab.pipeline.steps.train import Trained
from latentab.readers.source import blaming
from latentab.runtime.budget import time_left

# With less of the time budget left, the importance and the slices are left to ``latentab explain``.
_LEAST_SECONDS = 2


@dataclass(frozen=True)
class Explained(StepResult):
    """The version's ``explanation.json``."""


def explain(
    table: Table, splits: Splits, encoder: Pretrained, trained: Trained, config: Learning
) -> Explained:
    """``encoder`` and ``trained`` are those from before any refit, which sees the test rows."""
    derivation, labelled = Derivation.load(table.files), np.zeros_like(splits.in_sample)
    labelled[splits.in_sample] = (sample := splits.sample(table, config)).labelled
    mask = sample_mask(labelled & (splits.codes == TEST), QUICK.rows, config.seed)
    effort = (
        QUICK if time_left() > _LEAST_SECONDS else replace(QUICK, max_columns=0, sliced_columns=0)
    )
    with blaming(table.snapshot.label):
        for name in config.slices:
            table.source.require(name, "given as slices")
        if {*sample.frame.columns}.issuperset(also := [*config.slices, *derivation.needs]):
            rows = sample.where(mask[splits.in_sample])
        else:
            rows = splits.read(table, config, mask, also=also)
        found = explain_champion(trained.load(encoder), derivation, rows, config, effort)
    files = files_in_step(folder := table.work.new_folder("explain"))
    files.path.mkdir()
    found.save(files.explanation)
    return Explained(table.work, folder, [])
