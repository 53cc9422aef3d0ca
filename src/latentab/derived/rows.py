"""Applying a derivation: rows with their derived columns, as given or as one row a group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError, Warn, ignore
from latentab.config import Roles
from latentab.data.kinds import as_flag, as_text
from latentab.derived import declared_steps, groups
from latentab.derived.base import DatedStep, Step
from latentab.derived.derivation import Derivation
from latentab.derived.history.fitted import History, with_own_past
from latentab.derived.join import Join
from latentab.derived.workspace import Workspace
from latentab.inputs.collection import NO_INPUTS, PinnedInputs
from latentab.inputs.pinned import PinnedInput
from latentab.inputs.pinning import headers
from latentab.readers.source import Source, blaming
from latentab.runtime.spread import cluster


@dataclass(frozen=True)
class DerivedRows:
    """Unless groups are collapsed, all of its views have the same rows."""

    given: Source
    derivation: Derivation
    inputs: PinnedInputs
    """With what the steps have gathered from these rows."""
    made: pl.DataFrame

    @classmethod
    def declared(
        cls,
        config: Roles,
        given: Source,
        warn: Warn,
        plan: Derivation | None = None,
        inputs: PinnedInputs = NO_INPUTS,
    ) -> Self:
        """Resolve the config's steps, but for history steps, and make their columns.

        The joins are those of ``plan``. Without one, they get their tables' headers and no rows.
        """
        work, steps, dated = Workspace(given), list[Step](), list[str]()
        for position, step in enumerate(declared_steps(config)):
            with blaming(step.label):
                is_planned = plan and isinstance(step, Join)
                step = plan.steps[position] if plan and is_planned else step.resolved(config, work)
                if config.target in step.reads:
                    raise InputError(
                        f"it reads the target {config.target!r}, which would leak into the "
                        "features."
                    )
                if isinstance(step, Join) and not plan:
                    inputs = inputs.swapped(None, headers(step.input))
                inputs, made = _run(step, work, inputs, warn)
                if taken := [name for name in made if name in given.schema]:
                    raise InputError(
                        f"the table has a column {taken[0]!r} already. Rename it, or give the step "
                        "another name."
                    )
            steps.append(step)
            dated += made if isinstance(step, DatedStep) else []
        group, lead = config.group if config.groups.collapse else None, config.groups.lead
        read = (*(name for step in steps for name in step.reads), group, lead)
        needs = {n: str(given.schema[n]) for n in filter(None, read) if n in given.schema}
        derivation = Derivation(steps, (), needs, list(work.made), group, lead, dated)
        inputs = groups.with_sizes(inputs, given, derivation.grouped_by)
        return cls(given, derivation, inputs, pl.DataFrame(work.made))

    @classmethod
    def begun(
        cls,
        derivation: Derivation,
        given: Source,
        inputs: PinnedInputs,
        warn: Warn,
        replaced: Source | None = None,
    ) -> Self:
        """Make all but the history columns, and add the rows to the table's own past.

        ``replaced`` has the stored rows that they take the place of, if that is known.
        """
        work = Workspace(derivation.in_own_types(given, warn))
        for step in derivation.steps:
            with blaming(step.label):
                inputs, _ = _run(step, work, inputs, warn)
        made = pl.DataFrame(work.made)
        for definition in derivation.histories:
            with blaming(given.label):
                inputs = with_own_past(definition, inputs, work.source.beside(made), replaced)
        return cls(given, derivation, inputs, made)

    @classmethod
    def of(cls, derivation: Derivation, given: Source, inputs: PinnedInputs, warn: Warn) -> Self:
        """Make the columns of any derivation from any pinned inputs."""
        return cls.begun(derivation, given, inputs, warn).finished()

    def finished(self) -> Self:
        """Add the history columns."""
        made, spread = [*self.made], cluster.get() or starmap
        for history, placed in self._placed:
            with blaming(history.definition.label):
                made.extend(history.columns(placed, spread=spread))
        done = replace(self, made=pl.DataFrame(made))
        vars(done)["_placed"] = self._placed
        return done

    @cached_property
    def members(self) -> Source:
        """The rows that were given, with their derived columns."""
        return self.given.beside(self.made)

    def one_per_group(self) -> Source:
        """Return the rows as the store holds them."""
        if not self.derivation.group:
            return self.members
        return Source.of(self.members.read()[np.unique(self._leads)], self.members.label)

    def one_per_member(self, columns: Sequence[str] | None = None) -> Source:
        """Return, in the place of each given row, the row that represents its group."""
        if not self.derivation.group:
            return self.members
        return Source.of(self.members.read(columns)[self._leads], self.members.label)

    def check_groups(self, target: str | None, warn: Warn) -> None:
        """Warn where it is not clear which row should represent a group."""
        if not self.derivation.group:
            return
        leads, flag = self._leads, self.derivation.lead
        if flag:
            flags = as_flag(self.members.read([flag]).to_series()[np.unique(leads)])
            if n_leaderless := (~flags).sum():
                warn(
                    f"{n_leaderless:,} groups have no row flagged by {flag!r}; their first "
                    "row stands for them."
                )
        elif target is not None and target in self.members.schema:
            labels = as_text(self.members.read([target]).to_series())
            if n_split := len(np.unique(leads[labels.ne_missing(labels[leads]).to_numpy()])):
                warn(
                    f"the rows of {n_split:,} groups differ in {target!r}, and the first row's "
                    "label is used. groups.lead can name a column that flags the row to use."
                )

    def silences(self) -> dict[str, float]:
        """Return, by step, how long its log has been silent at the newest row's time."""
        logs = (pair for pair in self._placed if not pair[0].definition.is_own_past)
        return {history.definition.prefix: history.silence(placed) for history, placed in logs}

    def check_logs(self) -> None:
        for history, placed in self._placed:
            history.check_running(placed)

    @cached_property
    def _placed(self) -> list[tuple[History, pl.DataFrame]]:
        rows = self.derivation.in_own_types(self.given, ignore).beside(self.made)
        return [(History(h, self.inputs), h.place(rows)) for h in self.derivation.histories]

    @cached_property
    def _leads(self) -> np.ndarray:
        return groups.leads(self.members, str(self.derivation.group), self.derivation.lead)


def _run(
    step: Step, work: Workspace, inputs: PinnedInputs, warn: Warn
) -> tuple[PinnedInputs, list[str]]:
    work.require(step)
    pinned = inputs.of(step.input) if step.input else PinnedInput.empty()
    if (gathered := step.gathered(work, pinned)) is not pinned:
        inputs = inputs.swapped(pinned, gathered)
    return inputs, work.run(step, gathered, warn)
