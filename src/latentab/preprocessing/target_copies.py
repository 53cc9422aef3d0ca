"""Finding the columns that are the target under another name."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from latentab.config import Roles
from latentab.data.kinds import as_number, as_text, kind_of
from latentab.data.rows import Rows

# Fewer rows could agree by chance. The first rows are enough to clear nearly every column.
_MIN_ROWS, _FIRST_ROWS = 12, 200


def target_copies(train: Rows, names: Iterable[str], roles: Roles) -> list[str]:
    """Return those of the columns whose value tells the label, and whose label tells the value."""
    if train.target is None or (labelled := train.labelled).sum() < _MIN_ROWS:
        return []
    places, cleared = np.flatnonzero(labelled), {roles.time, *roles.known_in_advance}
    labels, is_number = pl.Series(train.labels), not train.target.classes
    columns = (train.frame.get_column(name) for name in names if name not in cleared)
    first = pl.Series(places[:_FIRST_ROWS], dtype=pl.get_index_type())
    n_labels = labels.gather(first).n_unique()

    def may_be_one(values: pl.Series) -> bool:
        """Counting clears most numbers at a tenth of the cost. Null and NaN are both blank."""
        if kind_of(values.dtype) == "number" and values.n_unique() > n_labels + 2:
            return False
        return _agree(values, labels.gather(first))

    return [
        values.name
        for values in columns
        if kind_of(values.dtype) in ("number", "boolean", "text")
        and may_be_one(values.gather(first))
        and _is_copy(values[places], labels[places], is_number)
    ]


def _agree(values: pl.Series, labels: pl.Series) -> bool:
    both = pl.DataFrame({"value": as_text(values), "label": labels}).drop_nulls().unique()
    return both["value"].n_unique() == both["label"].n_unique() == len(both)


def _is_copy(values: pl.Series, labels: pl.Series, is_number: bool) -> bool:
    """A blank is either a gap in the copy, or the value of one class."""
    text = as_text(values)
    present = text.is_not_null()
    if labels.filter(~present).n_unique() == 1 and _agree(text.fill_null("\0"), labels):
        present = present | True
    labels, values = labels.filter(present), values.filter(present)
    if len(labels) < max(len(present) / 2, _MIN_ROWS) or not _agree(values, labels):
        return False
    if (counts := labels.value_counts()["count"]).sum() - counts.top_k(1)[0] < 3:
        return False  # a rare class of a row or two may match a sparse column by chance
    if not is_number or 5 * len(counts) <= len(labels):
        return True
    # Where labels hardly repeat, any measurement is one-to-one. A copy also keeps their order.
    if kind_of(values.dtype) == "text":
        values = as_text(values).cast(pl.Float64, strict=False)
    steps = as_number(values).gather(labels.arg_sort()).diff().drop_nulls()
    return len(steps) >= _MIN_ROWS - 1 and bool((steps >= 0).all() or (steps <= 0).all())
