"""Finding the stored rows whose derived columns a change in the inputs can reach."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from latentab.data.spelling import normalised
from latentab.derived.base import reached_by
from latentab.derived.derivation import Derivation
from latentab.derived.history.definition import Definition
from latentab.derived.workspace import Workspace
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import Input, folded_key
from latentab.inputs.pinned import PinnedInput
from latentab.readers.source import Source


def reached(
    derivation: Derivation, before: PinnedInputs, after: PinnedInputs, stored: Source
) -> np.ndarray:
    """Return a mask of the ``stored`` rows, which have their derived columns as of ``before``."""

    def changes(wanted: Input) -> pl.DataFrame:
        old, new = (own.like(wanted) or PinnedInput.empty(wanted) for own in (before, after))
        return new.changes(old)

    mask, work = np.zeros(stored.n_rows, bool), Workspace(stored)
    for step in derivation.steps:
        if step.input and len(found := changes(step.input)):
            mask |= step.reached(work, after.of(step.input), found).to_numpy()
        work.pass_over(step)
    for history in derivation.histories:
        log, *lookups = history.all_inputs
        if history.is_own_past:
            found = changes(log)
        else:
            found = _log_changes(history, before.like(log), after.of(log))
        old = before.like(log)
        if len(found) and old and old.input.ended and not history.settings.ended:  # held_at_end
            mask |= _is_later(history, stored, pl.DataFrame({"at": [old.extent.last]}))
        if len(found) and any(feature.link for feature in history.features):
            mask |= _is_later(history, stored, found)
        elif len(found):
            later = np.flatnonzero(_is_later(history, stored, found))
            rows = stored.read([*history.settings.key, history.row_time])[later]
            mask[later] |= reached_by(history.placed(rows), found).to_numpy()
        for lookup in correcting(lookups, after):
            if len(found := changes(lookup)):
                mask |= _is_later(history, stored, found)
    return mask


def correcting(lookups: Iterable[Input], after: PinnedInputs) -> list[Input]:
    """Return the lookups whose changes reach stored events, as a new edition does not."""
    return [each for each in lookups if each.time or len(after.of(each).editions) <= 1]


def with_their_groups(derivation: Derivation, mask: np.ndarray, stored: Source) -> np.ndarray:
    """A group's aggregates need all of its rows."""
    if derivation.grouped_by is None or not mask.any():
        return mask
    groups = normalised(stored.read([derivation.grouped_by]).to_series())
    return mask | groups.is_in(groups.filter(mask).implode()).fill_null(False).to_numpy()


def _log_changes(history: Definition, old: PinnedInput | None, new: PinnedInput) -> pl.DataFrame:
    """If it has only now become clear that midnights stand for dates, every event has moved."""
    is_alike = old and (old is new or old.extent.dates == new.extent.dates)
    found = new.changes(old if old and is_alike else PinnedInput.empty())
    found = found.with_columns(folded_key(found["key"], history.key_folds))
    return found.group_by("key").min()


def _is_later(history: Definition, stored: Source, changes: pl.DataFrame) -> np.ndarray:
    times = history.clock.ticks(stored.read([history.row_time]).to_series(), history.numeric_time)
    return (times >= changes["at"].min()).fill_null(False).to_numpy()
