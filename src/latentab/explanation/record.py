"""What an explanation holds. A version keeps it in ``explanation.json``."""

from pathlib import Path
from typing import Self

from latentab import formats
from latentab.feature_store.manifest import Record


class Importance(Record):
    """How much worse the metric gets when a source column is shuffled, with a 95% interval."""

    column: str
    value: float
    low: float | None
    high: float | None


class Slice(Record):
    """The metric on some of the rows, with a 95% interval. It is None where it is undefined."""

    column: str
    value: str
    rows: int
    score: float | None
    low: float | None
    high: float | None
    weak: bool
    """Whether it is worse than on all rows, by more than chance explains among so many slices."""


class Bin(Record):
    """The rows whose predictions are close together."""

    predicted: float
    observed: float
    rows: int


class Cut(Record):
    """What flagging the rows from one probability up would give."""

    threshold: float
    flagged: float
    """The share of all rows that are flagged."""
    precision: float
    recall: float


class ClassDiagnostics(Record):
    classes: list[str]
    confusion: list[list[int]]
    """Row counts, by true class and then by predicted class."""
    threshold: float | None
    calibrated: bool
    """Whether the champion's probabilities have a fitted correction."""
    calibration: list[Bin]
    """For two classes, of the second one's probability. For more, of the predicted class's."""
    calibration_error: float
    thresholds: list[Cut]
    top: list[Cut]
    """The same for the highest 1%, 5%, 10%, 20% and 50% of the probabilities."""


class Coverage(Record):
    level: float
    covered: float
    width: float
    """The mean distance between the bounds."""


class ResidualBand(Record):
    predicted: float
    quantiles: list[float]
    """The 5th, 25th, 50th, 75th and 95th percentiles of the true value less the prediction."""


class NumberDiagnostics(Record):
    residuals: list[ResidualBand]
    histogram: list[int]
    edges: list[float]
    coverage: list[Coverage]


class Explanation(Record):
    """It holds no row's own values, only counts and summaries."""

    metric: str
    score: float | None
    rows: int
    importance: list[Importance]
    """Empty if the table was too wide to measure it in the time allowed."""
    importance_rows: int
    slices: list[Slice]
    classes: ClassDiagnostics | None
    numbers: NumberDiagnostics | None

    def save(self, path: Path) -> None:
        formats.write("explanation", path, **self.as_json())

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Return None if there is no such file, as for a version without a target."""
        return cls.model_validate(formats.read("explanation", path)) if path.exists() else None
