"""The hints that a run gives on its columns, before it spends time on them."""

from latentab.data.rows import Rows
from latentab.inspection.entities import find_repeated_entity
from latentab.inspection.hints import find_hints, sentences
from latentab.pipeline.job import Job
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.treatment import treatments


def advise(job: Job, train: Rows) -> None:
    """One warning for each kind of hint."""
    config = job.config
    treated = treatments(train.frame, feature_names(train.frame.columns, config), config)
    hints = find_hints(train, treated, config)
    # From the table itself, since the training rows lack the ignored columns.
    if not config.id and (entity := find_repeated_entity(job.source(), config)):
        job.warn(entity.sentence)
        hints = [hint for hint in hints if (hint.kind, hint.column) != ("group", entity.column)]
    for sentence in sentences(hints):
        job.warn(sentence)
