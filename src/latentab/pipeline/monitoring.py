"""Profiling the rows that an encoder was judged on, and holding later rows against them."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from latentab.data.split import TEST, VALIDATION, sample_mask
from latentab.errors import BlockedError
from latentab.feature_store.layout import VersionFolder
from latentab.learned.model import FeatureModel
from latentab.pipeline.job import Job
from latentab.pipeline.ledger import split_codes
from latentab.validation.drift import SAMPLE_ROWS, Profile, Reading, judge, sentence


def save_profile(job: Job, model: FeatureModel, ledger: pl.DataFrame) -> None:
    held_out = sample_mask(np.isin(split_codes(ledger), (VALIDATION, TEST)), SAMPLE_ROWS, 0)
    rows = job.source().take(held_out, model.preprocessor.columns.names)
    # These move on with the calendar, which is no news.
    dated = {job.config.time or "", *job.read("dated_columns", [])}
    Profile.of(model, rows, dated).save(job.staged.profile)


@dataclass
class Monitor:
    """Is shown every row that an update writes."""

    job: Job
    base: VersionFolder
    model: FeatureModel
    n_expected: int
    n_rows: int = 0
    n_non_finite: int = 0
    samples: list[pl.DataFrame] = field(default_factory=list)

    def see(self, stored: pl.DataFrame) -> None:
        model = self.model
        embedding, scores = (
            stored[names].to_numpy() for names in (model.embedding_columns, model.score_columns)
        )
        broken = ~np.isfinite(embedding).all(axis=1)
        if model.score_columns:  # the earliest fold of a split by time has none, by design
            broken |= ~np.isfinite(scores).all(axis=1) & stored["_fold"].is_null().to_numpy()
        self.n_rows += len(stored)
        self.n_non_finite += int(broken.sum())
        share = min(SAMPLE_ROWS / self.n_expected, 1)
        self.samples.append(stored.sample(int(np.ceil(share * len(stored))), seed=0))

    def conclude(self) -> list[Reading]:
        """Warn or block, as the settings say."""
        settings, measured = self.job.config.monitor, {}
        if self.base.profile.exists():
            profile = Profile.load(self.base.profile)
            measured = profile.measure(self.model, pl.concat(self.samples), settings.ignore)
        measured["non_finite_share"] = {"": self.n_non_finite / self.n_rows}
        readings = judge(measured, settings)
        if blocking := [sentence(found) for found in readings if found["action"] == "block"]:
            raise BlockedError(
                f"{self.job.config.data}: not published, since {' And '.join(blocking)}", readings
            )
        for found in readings:
            if found["action"]:
                self.job.warn(sentence(found))
        return readings
