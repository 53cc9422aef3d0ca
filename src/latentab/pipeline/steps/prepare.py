"""The prepare step: fit the preprocessing on the training rows, and give hints on the columns."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from latentab.base.errors import quoted
from latentab.config import Learning
from latentab.data.rows import Rows
from latentab.data.split import TRAIN
from latentab.evaluation.cross_validation import n_fits
from latentab.feature_store.manifest import WarmStartRecord
from latentab.inspection.entities import RepeatedEntity, find_repeated_entity
from latentab.inspection.hints import find_hints, sentences
from latentab.learned.fitting import Aids
from latentab.pipeline import warm_start
from latentab.pipeline.state.result import StepResult, Warnings
from latentab.pipeline.steps.derive import Table
from latentab.pipeline.steps.split import Splits
from latentab.preprocessing.columns import feature_names
from latentab.preprocessing.preprocessor import Preprocessor
from latentab.preprocessing.target_copies import target_copies
from latentab.preprocessing.treatment import treatments
from latentab.readers.source import blaming

log = logging.getLogger("latentab")


@dataclass(frozen=True)
class Prepared(StepResult):
    warm_start: WarmStartRecord | None

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return Preprocessor.load(self.folder)


def prepare(table: Table, splits: Splits, config: Learning) -> Prepared:
    work, warn, train = table.work, Warnings(), splits.sample(table, config, TRAIN)
    with blaming(table.snapshot.label):
        preprocessor = aids_for(table, config).prepare(train, config)
    preprocessor.save(folder := work.new_folder("prepare"))
    columns = preprocessor.columns
    for cause in dict.fromkeys(columns.dropped.values()):
        names = quoted(name for name, why in columns.dropped.items() if why == cause)
        warn(f"stored, but not a feature since {cause}: {names}.")
    # From the table itself, since the training rows lack the ignored columns.
    entity = None if config.id else find_repeated_entity(table.source, config)
    for sentence in advice(train, config, entity, table.made_columns):
        warn(sentence)
    n_columns, n_categories = f"{len(columns.names):,}", len(columns.categories)
    log.info("Prepared %s columns, %d of them categories", n_columns, n_categories)
    sources = _warm_sources(table, config)
    warm = warm_start.review(sources, columns, table.source, splits.codes, config, work.home, warn)
    return Prepared(work, folder, warn, warm)


def advice(
    train: Rows,
    config: Learning,
    entity: RepeatedEntity | None = None,
    derived: Collection[str] = (),
) -> list[str]:
    """Return one sentence for each kind of hint. A ``derived`` column can be a leak, but its type
    is no guess."""
    names = feature_names(train.frame.columns, config)
    copies = set(target_copies(train, names, config))
    treated = treatments(train.frame, [name for name in names if name not in copies], config)
    hints = [
        h for h in find_hints(train, treated, config) if h.kind == "leak" or h.column not in derived
    ]
    if entity is None:
        return sentences(hints)
    others = [hint for hint in hints if (hint.kind, hint.column) != ("group", entity.column)]
    return [entity.sentence, *sentences(others)]


def aids_for(table: Table, config: Learning) -> Aids:
    """Load what the encoder may learn from besides the training rows."""
    members = table.members.read() if table.members else None
    return Aids(members, warm_start.combine(_warm_sources(table, config)))


def for_one_fit(table: Table, splits: Splits, config: Learning) -> Learning:
    """Return the config with one fit's share of the time budget. A run may fit several times."""
    if config.time_budget is None or config.target is None:
        return config
    count = n_fits(splits.sample(table, config), config) + table.snapshot.needs_challenger(config)
    share = config.time_budget / count
    return config.model_copy(update={"time_budget": share})


def _warm_sources(table: Table, config: Learning) -> list[warm_start.WarmSource]:
    """Every step gets the same versions, even if ``current`` moves during the run."""
    pinned = config.model_copy(update={"warm_start": table.snapshot.warm_start})
    return warm_start.open_sources(pinned, table.work.home)
