"""The hints that a run gives on its columns, before it spends time on them."""

from latentab.data.rows import Rows
from latentab.inspection.hints import find_hints, sentences
from latentab.pipeline.job import Job
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.treatment import treatments


def advise(job: Job, train: Rows) -> None:
    """One warning for each kind of hint."""
    config = job.config
    treated = treatments(train.frame, feature_names(train.frame.columns, config), config)
    for sentence in sentences(find_hints(train, treated, config)):
        job.warn(sentence)
