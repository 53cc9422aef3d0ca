"""The sections of a config, such as ``split`` and ``monitor``."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from latentab.config.durations import Duration, Span, is_negative
from latentab.config.fields import ColumnName, ColumnNames, Section, TablePlace

# A log has stopped if it is silent for more than this many times its longest pause.
USUAL_SILENCE = 2


class CsvSettings(Section):
    separator: Annotated[
        Annotated[str, Field(pattern="^[ -~\t]$")] | None,
        BeforeValidator(lambda value: "\t" if value in ("tab", r"\t") else value),
    ] = None
    """By default it is detected. Write ``tab`` for a tab."""
    decimal_comma: bool = False
    """Whether ``3,716`` is 3.716."""
    thousands_comma: bool = False
    """Whether ``3,716`` is 3716."""
    header: bool | None = None
    """Whether the first row names the columns. By default, that is judged from its cells."""
    skip_lines: int = Field(default=0, ge=0)
    """The lines before the header, if they are not detected."""
    encoding: str = "utf8"
    """The text encoding."""
    date_format: str | None = None
    """A format such as ``%d/%m/%Y``, for ambiguous dates."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.decimal_comma and self.thousands_comma:
            raise ValueError("a comma cannot mark both decimals and thousands")
        return self


class ValidationSettings(Section):
    max_columns: int = Field(default=200, ge=0)
    """How many columns get checks on their values."""
    max_categories: int = Field(default=100, ge=0)
    """The most categories that a check lists."""


class SplitSettings(Section):
    validation: float = Field(default=0.15, gt=0, lt=1)
    """The share of validation rows."""
    test: float = Field(default=0.20, gt=0, lt=1)
    """The share of test rows."""
    column: ColumnName | None = None
    """A column that says ``train``, ``validation`` or ``test`` for each row."""
    max_train_rows: int | None = Field(default=None, ge=20)
    """Train on a random sample of this many rows."""
    gap: Span | None = None
    """In a split by time, leave out rows that are at most this much older than the next period."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test shares leave no training rows")
        if is_negative(self.gap):
            raise ValueError("the gap cannot be negative")
        return self


class SplitAtOrigin(SplitSettings):
    """A backtest's split: the rows from ``origin`` on are tested, by what was known then."""

    origin: float


class GroupSettings(Section):
    collapse: bool = False
    """Whether to keep one row for each group."""
    lead: ColumnName | None = None
    """The column that flags that row."""
    pretrain_on_members: bool = False
    """Whether the encoder still learns from all rows."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.lead or self.pretrain_on_members) and not self.collapse:
            raise ValueError("lead and pretrain_on_members need groups.collapse")
        return self


class PreparationSettings(Section):
    max_levels: int = Field(default=32, ge=2)
    """The most levels of a category in ReConTab's input."""
    max_categories: int = Field(default=20_000, ge=1)
    """The most levels for any model. The rest count as unseen."""


class TextSettings(Section):
    """How free text becomes numbers. docs/data.md says which columns count as free text."""

    columns: ColumnNames = []
    """Columns to read as free text, whatever they look like."""
    detect: bool = True
    """Whether other columns that look like free text are read as such, or stay categories."""
    model: str | None = None
    """A sentence-transformers model, by name or folder, in place of the n-gram encoder."""
    dimensions: int = Field(default=30, ge=1, le=1024)
    """The most numbers that a column becomes."""
    sample_rows: int = Field(default=5_000, ge=20)
    """The most values that it is fitted on."""
    max_terms: int = Field(default=10_000, ge=10)
    """The most n-grams that are kept."""
    max_characters: int = Field(default=1_000, ge=10)
    """A longer value is read up to here."""


class HistoryChoiceSettings(Section):
    max_columns: int = Field(default=60, ge=1)
    """The most columns that are chosen from all the history steps together."""


class CrossFitSettings(Section):
    enabled: bool = True
    """Whether training rows get out-of-fold values."""
    folds: int = Field(default=5, ge=2, le=20)
    """More cost more, and give slightly better columns."""


class BoostingSettings(Section):
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """By default 0.05, or more for a large or wide table."""
    max_rounds: int | None = Field(default=None, ge=1)
    """By default 3,000, or fewer for such a table."""
    patience: int | None = Field(default=None, ge=1)
    """By default 50 rounds, or fewer at a higher rate."""


class FineTuneSettings(Section):
    epochs: int | None = Field(default=None, ge=1)
    """By default 10 for 30,000 labelled rows."""
    batch_size: int | None = Field(default=None, ge=1)
    """By default it grows with the table."""
    patience: int | None = Field(default=6, ge=1)
    """In validation checks, of 20 in all."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The peak rate."""


class EvaluationSettings(Section):
    resamples: int = Field(default=1000, ge=100)
    """The most bootstrap resamples. Above 3,000 test rows fewer are taken, down to 200."""
    small_table_rows: int = Field(default=1000, ge=0)
    """With fewer labelled rows, the lift is cross-validated."""
    folds: int = Field(default=5, ge=2)
    """The folds for that."""
    repeats: int | None = Field(default=None, ge=1)
    """By default 2, or 1 above 2,000 columns."""
    every_candidate: bool = False
    """Whether to fit and tune even the models and folds that could hardly change the result."""

    def repeats_for(self, n_columns: int) -> int:
        """By default 2, but 1 for a table so wide that each fit is slow however few its rows."""
        return self.repeats or (2 if n_columns <= 2000 else 1)


class Costs(Section):
    """What each kind of wrong decision costs, in any one unit."""

    false_positive: float = Field(default=1, gt=0)
    false_negative: float = Field(default=1, gt=0)


Threshold = (
    Annotated[float, Field(gt=0, lt=1)] | Literal["f1", "macro_f1", "accuracy", "balanced_accuracy"]
)
Limit = Annotated[float, Field(ge=0)] | None


class Limits(Section):
    """The limits for one action (warn, retrain or block), taken when a value exceeds its limit."""

    input_drift: Limit = None
    embedding_drift: Limit = None
    unseen_share: Limit = None
    non_finite_share: Limit = None
    collapsed_share: Limit = None
    performance_drop: Limit = None
    log_silence: Limit = None


class WarnLimits(Limits):
    input_drift: Limit = 0.25
    embedding_drift: Limit = 0.25
    unseen_share: Limit = 0.1
    collapsed_share: Limit = 0.25
    performance_drop: Limit = 0
    log_silence: Limit = USUAL_SILENCE


class BlockLimits(Limits):
    non_finite_share: Limit = 0


class MonitorSettings(Section):
    warn: WarnLimits = WarnLimits()
    """Limits on drift that warn."""
    block: BlockLimits = BlockLimits()
    """Limits that keep rows from being published."""
    retrain: Limits = Limits()
    """Limits that start a retrain."""
    retrain_cooldown: Duration = Field(default=timedelta(days=1), ge=timedelta(0))
    """After drift has started a retrain, how long it waits before it starts another."""
    ignore: ColumnNames = []
    """Columns whose drift is not measured."""


class PromotionSettings(Section):
    compare: bool = True
    """Whether a new version must be no worse than the current one."""
    tolerance: Limit = None
    """How much worse it may be. By default, about one standard error."""


class RetentionSettings(Section):
    """What scheduled flows keep. A version stays if either setting asks for it."""

    versions: int | None = Field(default=None, ge=1)
    """How many versions the flows keep. By default, all."""
    age: Duration | None = Field(default=None, ge=timedelta(0))
    """Versions younger than this stay too."""


class ScoringSettings(Section):
    out: TablePlace | None = None
    """The file, object or table whose rows each scoring run replaces."""
    top: int | None = Field(default=None, ge=1)
    """Send only this many of the highest scores."""
    reasons: int | None = Field(default=None, ge=1)
    """How many reasons to give with each score."""
