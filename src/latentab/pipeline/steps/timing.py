"""Each step's part of ``total_time_budget``."""

from contextlib import AbstractContextManager
from typing import Literal

from latentab.config import Learning
from latentab.evaluation.cross_validation import ENCODER_SHARE, n_fits
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.split import Splits
from latentab.runtime.budget import Allowance, share

Part = Literal["pretrain", "candidates", "extras", "folds", "challenger", "refit"]
# What cannot be cut short: embedding each row, and explaining, logging and publishing at the end.
_SECONDS_A_ROW, _SECONDS_AT_THE_END = 2.5e-5, 6.0


def time_for(
    part: Part, table: Table, splits: Splits, config: Learning
) -> AbstractContextManager[Allowance]:
    """Allow a part its share of the time that it and the parts after it have left."""
    refits, has_target = bool(config.refit), config.target is not None
    claims: dict[Part, float] = {
        "pretrain": ENCODER_SHARE,
        "candidates": (1 - ENCODER_SHARE) * has_target,
        "extras": 0.04 * (1 + bool(table.history_columns)) * has_target,
        "folds": n_fits(splits.sample(table, config), config) - 1 - refits,
        "challenger": ENCODER_SHARE * table.snapshot.needs_challenger(config),
        "refit": (ENCODER_SHARE + 0.05) * refits,
    }
    later = list(claims)[list(claims).index(part) :]
    n_passes = ("pretrain" in later) + refits * ("refit" in later)
    keep = _SECONDS_AT_THE_END + _SECONDS_A_ROW * table.source.n_rows * n_passes
    return share(claims[part] / sum(map(claims.__getitem__, later)) if claims[part] else 1, keep)
