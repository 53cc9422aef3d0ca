"""The settings of a run, in three layers. A function takes the narrowest that it can work with."""

from importlib.util import find_spec
from operator import attrgetter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from latentab.base.errors import check_format, did_you_mean
from latentab.config import sections
from latentab.config.derive import AnyStep, HistorySettings, SourceSettings, StepSettings
from latentab.config.durations import Span, is_negative
from latentab.config.fields import ColumnName, ColumnNames, Names, Section, TablePlace, parse
from latentab.config.question import ACTIVE_HORIZONS, LABEL, Question
from latentab.places.database import DatabasePlace, is_database

FORMAT_VERSION = 1
# Unlike the other settings that name columns, these may name derived ones.
COLUMN_LISTS = ("ignore", "categorical", "known_in_advance", "text.columns", "slices")
_NEED_A_TARGET = (
    "task",
    "positive",
    "target_transform",
    "balance_classes",
    "metric",
    "weight",
    "require_lift",
    "refit",
    "label_delay",
    "model_settings",
    "slices",
    "threshold",
    "costs",
)

Task = Literal["binary", "multiclass", "regression"]
Transform = Literal["log", "log1p"]


def _as_label(value: Any) -> Any:
    """YAML reads ``yes`` as a boolean, and ``1`` as a number."""
    return str(value).lower() if isinstance(value, int | float) else value


def _usual_models() -> list[str]:
    """XGBoost is an extra, since either of its builds would overwrite a user's own."""
    return ["lightgbm", *["xgboost"] * bool(find_spec("xgboost"))]


class Roles(Section):
    """What the table's columns mean, which are derived, and how its rows are split."""

    target: ColumnName | None = None
    """The column to predict. Without one, training is self-supervised and nothing is compared."""
    task: Task | None = None
    """By default it is inferred from the target."""
    positive: Annotated[str | None, BeforeValidator(_as_label)] = None
    """Of two classes, the one to find. By default 1, true or yes, or else the rarer."""
    target_transform: Transform | None = None
    """Models are fitted on this scale, and predict in the original units."""
    id: ColumnName | None = None
    """The column that identifies an entity, such as a customer."""
    time: ColumnName | None = None
    """The column with each row's time. Models are then tested on the latest rows."""
    label: str | None = None
    """A question's aggregate SQL expression. The data is then an event log."""
    horizon: Span | None = None
    """How far ahead the label looks."""
    every: Span | None = None
    """The step between a question's dates. By default, the horizon."""
    active: Span | None = None
    """An entity is asked about if it has an event this long before a date. By default, 6
    horizons."""
    label_delay: Span | None = None
    """How long after a row's time its label becomes known."""
    group: ColumnName | None = None
    """Rows with the same value in this column stay in one split."""
    weight: ColumnName | None = None
    """The column of sample weights."""
    ignore: ColumnNames = []
    """Columns that are never features."""
    categorical: ColumnNames = []
    """Columns to read as categories, whatever their type."""
    known_in_advance: ColumnNames = []
    """Columns that look like leaks, but are known when you predict."""
    derive: list[AnyStep] = []
    """The steps that make derived and history columns."""
    groups: sections.GroupSettings = sections.GroupSettings()
    split: sections.SplitSettings = sections.SplitSettings()
    seed: int = Field(default=0, ge=0, lt=2**30)
    """The random seed."""

    @property
    def question(self) -> Question | None:
        if self.label is None or (horizon := self.horizon) is None:
            return None
        every = horizon if self.every is None else self.every
        active = ACTIVE_HORIZONS * horizon if self.active is None else self.active
        spans = {"horizon": horizon, "every": every, "active": active}
        return parse(Question, {"label": self.label, **spans})

    @property
    def asked_step(self) -> HistorySettings:
        """The step of the question's own log."""
        return next(step for step in self.history_steps if step.asked)

    @property
    def steps(self) -> list[StepSettings]:
        return [step for step in self.derive if step.enabled]

    @property
    def history_steps(self) -> list[HistorySettings]:
        return [step for step in self.steps if isinstance(step, HistorySettings)]

    @property
    def source_steps(self) -> list[tuple[str, SourceSettings]]:
        """The steps and lookups that read a table, each with its name in ``--set derive.NAME``."""
        own = [(s.title, s) for s in self.steps if isinstance(s, SourceSettings) and s.table]
        return own + [(f"{s.title}.{e.title}", e) for s in self.history_steps for e in s.lookups]

    @property
    def key_columns(self) -> list[str]:
        """The id and time columns. Empty without an id: a row's values then identify it."""
        return list(dict.fromkeys(filter(None, (self.id, self.time)))) if self.id else []

    @property
    def stored_key(self) -> list[str]:
        """The key of a stored row: the group if groups are collapsed, else ``key_columns``."""
        return [self.group] if self.group and self.groups.collapse else self.key_columns


def asks_the_same(ours: Roles, theirs: Roles) -> bool:
    """Whether a row would get the same label under both. It would if neither has a question."""
    return len({(*(own.label or "").split(), own.horizon) for own in (ours, theirs)}) == 1


class Learning(Roles):
    """Everything that decides what is fitted, and how it is judged."""

    balance_classes: float = Field(default=0, ge=0, le=1)
    """From 0 to 1. Each predicted probability is divided by its class's share, raised to this
    power. It does not change ``score_*``."""
    history: sections.HistoryChoiceSettings = sections.HistoryChoiceSettings()
    encoder: str = "auto"
    """Or ``reusable``, ``recontab``, ``recontab-self``, ``entity``, ``tabtransformer``,
    ``vime``."""
    warm_start: Names = []
    """Versions or lookup files whose vectors start the ``entity`` encoder."""
    warm_start_is_label_free: bool = False
    """Whether those lookup files were made without labels."""
    models: Annotated[Names, Field(min_length=1)] = Field(default_factory=_usual_models)
    """The models to compare. By default LightGBM, and XGBoost if it is installed."""
    metric: Annotated[str, AfterValidator(lambda v: v.lower().replace("-", "_"))] | None = None
    """By default ``auroc``, ``accuracy`` or ``rmse``. Or ``average_precision``, ``log_loss``,
    ``macro_f1``, ``mae``, ``mape``, ``rmspe``. The last two leave out labels of 0."""
    model_settings: dict[str, dict[str, Any]] = {}
    """For each model, parameters for its library."""
    threshold: sections.Threshold | None = None
    """For two classes, the probability from which the positive one is predicted, or a metric that
    chooses it."""
    costs: sections.Costs | None = None
    """In place of a threshold, the costs of a ``false_positive`` and a ``false_negative``."""
    calibrate: bool = True
    """Whether to correct the probabilities where validation rows show that it helps."""
    non_negative: bool = True
    """Whether predictions stay at 0 or above if every training label does."""
    slices: ColumnNames = []
    """Columns by which the metric must be broken down."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the networks run."""
    cuda_graphs: bool = False
    """Whether a GPU replays the training step from a CUDA graph."""
    compile: bool = False
    """Whether a CPU compiles the training step."""
    time_budget: float | None = Field(default=None, gt=0)
    """Seconds for the networks, shared among folds and a refit. Fine-tuning gets as much again."""
    total_time_budget: float | None = Field(default=None, gt=0)
    """Seconds for the whole run."""
    memory_budget: Annotated[ByteSize, Field(ge=1_000_000)] | None = None
    """Memory for the training rows, such as ``8GB``. By default, about half of what the machine or
    its container has."""
    refit: bool | None = None
    """Whether to fit again on all rows after the verdict. By default, for a question, and in a
    retrain or backtest by time."""
    preparation: sections.PreparationSettings = sections.PreparationSettings()
    text: sections.TextSettings = sections.TextSettings()
    pretrain: dict[str, Any] = {}
    """The encoder's own settings."""
    cross_fit: sections.CrossFitSettings = sections.CrossFitSettings()
    boosting: sections.BoostingSettings = sections.BoostingSettings()
    fine_tune: sections.FineTuneSettings = sections.FineTuneSettings()
    evaluation: sections.EvaluationSettings = sections.EvaluationSettings()
    require_lift: bool = False
    """Whether a version is promoted only if its learned columns help."""
    promotion: sections.PromotionSettings = sections.PromotionSettings()


class RunConfig(Learning):
    """Every setting of a run: also where its data is, and how its versions are published."""

    format_version: int = FORMAT_VERSION
    """The version of the config's format."""
    data: TablePlace
    """The table or, for a question, the log."""
    name: str | None = None
    """The feature set's name. By default, the file's or table's."""
    dask: str | None = None
    """A Dask scheduler's address, or ``local``."""
    force: bool = False
    """Whether to train even if the data and settings are those of the last run."""
    append: bool = False
    """Without a key: whether the rows are all new, even those that equal a stored one."""
    resent: bool = False
    """Without a key: whether every row that equals a stored one is that row, sent again."""
    keep_superseded: bool = True
    """Whether to keep rows as they were before a correction, for ``join --as-known``."""
    rows_per_file: int | None = Field(default=None, ge=100)
    """The most rows in one of the store's files. By default, up to 125,000."""
    retention: sections.RetentionSettings = sections.RetentionSettings()
    scoring: sections.ScoringSettings = sections.ScoringSettings()
    csv: sections.CsvSettings = sections.CsvSettings()
    validation: sections.ValidationSettings = sections.ValidationSettings()
    monitor: sections.MonitorSettings = sections.MonitorSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_format("The config", self.format_version, FORMAT_VERSION)
        self._check_question()
        if self.target is None:
            for key in _NEED_A_TARGET:
                if getattr(self, key):
                    raise ValueError(f"{key} needs a target")
        for role, column in self.named_columns:
            if column == self.target and role not in ("target", "categorical"):
                raise ValueError(f"column {column!r} cannot be both the target and {role}")
        if both := [name for name in self.text.columns if name in self.categorical]:
            raise ValueError(f"column {both[0]!r} cannot be both categorical and in text.columns")
        if self.threshold is not None and self.costs is not None:
            raise ValueError("give threshold or costs, not both")
        if unused := [name for name in self.model_settings if name not in self.models]:
            raise ValueError(
                f"model_settings has {unused[0]!r}, which is not in models. "
                + did_you_mean(unused[0], self.models)
            )
        if self.append and self.resent:
            raise ValueError("give append or resent, not both")
        if self.append and is_database(self.data) and DatabasePlace.parse(self.data).cursor:
            raise ValueError("append would double the rows that a cursor reads again")
        if self.groups.collapse and self.group is None:
            raise ValueError("groups.collapse needs a group")
        if self.warm_start and self.encoder != "entity":
            raise ValueError(f"warm_start needs the entity encoder, not {self.encoder}")
        if self.split.gap is not None and (self.time is None or self.split.column):
            raise ValueError("split.gap needs a split by time")
        if self.label_delay is not None and self.time is None:
            raise ValueError("label_delay is counted from each row's time, so it needs --time")
        if is_negative(self.label_delay):
            raise ValueError("label_delay cannot be negative")
        return self

    def _check_question(self) -> None:
        n_asked = sum(step.asked for step in self.history_steps)
        if self.label is None:
            given = (key for key in ("horizon", "every", "active") if getattr(self, key))
            if key := next(given, "asked" * n_asked):
                raise ValueError(f'{key} needs a label, such as --label "count(*) = 0"')
            return
        needed = {"id": self.id, "time": self.time, "horizon": self.horizon}
        if lacking := [f"--{key}" for key, value in needed.items() if value is None]:
            raise ValueError(f"a label needs {' and '.join(lacking)}")
        if LABEL in (self.id, self.time) or self.id == self.time:
            raise ValueError(f"id and time must be two columns, and neither can be {LABEL!r}")
        others = {"group": self.group, "weight": self.weight, "split.column": self.split.column}
        if key := next(filter(others.get, others), ""):
            raise ValueError(f"{key} cannot be combined with a label, since the run makes the rows")
        if n_asked != 1 or self.asked_step.key not in ([], [self.id]):
            raise ValueError("a question has one log of its own, whose key is --id")

    @property
    def named_columns(self) -> list[tuple[str, str]]:
        """A (setting, column) pair for every column that the config mentions."""
        named = [(key, getattr(self, key)) for key in ("target", "id", "time", "group", "weight")]
        named += [("split.column", self.split.column), ("groups.lead", self.groups.lead)]
        named += [(key, column) for key in COLUMN_LISTS for column in attrgetter(key)(self)]
        return [(key, column) for key, column in named if column is not None]

    def are_new(self, is_same_file: bool) -> bool | None:
        """Without a key: whether rows that equal stored ones are new, if that is known."""
        return False if is_same_file or self.resent else self.append or None

    @property
    def places(self) -> list[str]:
        """Where the data, the side tables, the logs and their lookups are."""
        return [self.data, *(str(step.table) for _, step in self.source_steps)]
