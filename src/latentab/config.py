"""The settings of a run, read from command-line options, a YAML file or a flow's parameters."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from latentab.durations import Duration, Span, is_negative
from latentab.errors import InputError, check_format, did_you_mean
from latentab.names import as_stored
from latentab.places import absolute, is_url
from latentab.yaml_files import MAX_BYTES, load_yaml

FORMAT_VERSION = 1
T = TypeVar("T")
# Unlike the other settings that name columns, these may name derived ones.
COLUMN_LISTS = ("ignore", "categorical", "known_in_advance", "text.columns", "slices")
_NEED_A_TARGET = (
    "task",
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

# A log has stopped if it is silent for more than this many times its longest pause.
USUAL_SILENCE = 2
_MAX_PROBLEMS = 10

Task = Literal["binary", "multiclass", "regression"]
Transform = Literal["log", "log1p"]


def split_commas(value: Any) -> Any:
    """Split ``a,b`` into a list, and return anything but a string unchanged.

    As in a CSV file, a name in double quotes keeps its commas and outer spaces.
    """
    if not isinstance(value, str):
        return value
    return [
        bare.strip() if bare else enclosed.replace('""', '"')
        for enclosed, bare in re.findall(r'\s*"((?:[^"]|"")+)"\s*(?=,|\Z)|([^,]+)', value)
    ]


def join_commas(names: Iterable[str]) -> str:
    """Join names with commas, quoted so that ``split_commas`` gives the same names back."""
    return ",".join(
        '"' + name.replace('"', '""') + '"' if re.search(r'[,"]|^\s|\s$|^null$', name) else name
        for name in names
    )


# A list with every line commented out is null in YAML.
Names = Annotated[list[str], BeforeValidator(lambda v: [] if v is None else split_commas(v))]
# The store renames a few columns (see latentab.names). Users give the name in their own table.
ColumnName = Annotated[str, AfterValidator(as_stored)]
ColumnNames = Annotated[Names, AfterValidator(as_stored)]


def _check_keys(values: Mapping[str, Any], known: list[str]) -> None:
    for key in values:
        if key not in known:
            raise InputError(f"unknown setting {key!r}. {did_you_mean(str(key), known)}")


class Section(BaseModel):
    """A group of settings. It is immutable, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            _check_keys(values, list(cls.model_fields))
        return values


class CsvSettings(Section):
    separator: Annotated[
        Annotated[str, Field(pattern="^[ -~\t]$")] | None,
        BeforeValidator(lambda value: "\t" if value in ("tab", r"\t") else value),
    ] = None
    decimal_comma: bool = False
    thousands_comma: bool = False
    """Whether ``3,716`` is a whole number, and ``3.716`` is not."""
    skip_lines: int = Field(default=0, ge=0)
    encoding: str = "utf8"
    date_format: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.decimal_comma and self.thousands_comma:
            raise ValueError("a comma cannot mark both decimals and thousands")
        return self


class ValidationSettings(Section):
    max_columns: int = Field(default=200, ge=0)
    max_categories: int = Field(default=100, ge=0)


class SplitSettings(Section):
    validation: float = Field(default=0.15, gt=0, lt=1)
    test: float = Field(default=0.20, gt=0, lt=1)
    column: ColumnName | None = None
    max_train_rows: int | None = Field(default=None, ge=20)
    gap: Span | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test shares leave no training rows")
        if is_negative(self.gap):
            raise ValueError("the gap cannot be negative")
        return self


class GroupSettings(Section):
    collapse: bool = False
    lead: ColumnName | None = None
    pretrain_on_members: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.lead or self.pretrain_on_members) and not self.collapse:
            raise ValueError("lead and pretrain_on_members need groups.collapse")
        return self


class PreparationSettings(Section):
    max_levels: int = Field(default=32, ge=2)
    max_categories: int = Field(default=20_000, ge=1)


class TextSettings(Section):
    """How free text becomes numbers. docs/inspecting.md says which columns count as free text."""

    columns: ColumnNames = []
    """Columns to read as free text, whatever they look like."""
    detect: bool = True
    """Whether other columns that look like free text are read as such, or stay categories."""
    model: str | None = None
    """A sentence-transformers model, by name or folder, in place of the n-gram encoder."""
    dimensions: int = Field(default=30, ge=1, le=1024)
    """The most numbers that one column becomes."""
    sample_rows: int = Field(default=5_000, ge=20)
    """The most training values that a column's encoder is fitted on."""
    max_terms: int = Field(default=10_000, ge=10)
    """The most character n-grams that the string encoder keeps for a column."""
    max_characters: int = Field(default=1_000, ge=10)
    """A longer value is read up to here."""


class HistoryChoiceSettings(Section):
    max_columns: int = Field(default=60, ge=1)
    """The most columns that are chosen from all the history steps together."""


class CrossFitSettings(Section):
    enabled: bool = True
    folds: int = Field(default=5, ge=2, le=20)


class BoostingSettings(Section):
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    max_rounds: int | None = Field(default=None, ge=1)
    patience: int | None = Field(default=None, ge=1)


class FineTuneSettings(Section):
    epochs: int | None = Field(default=None, ge=1)
    batch_size: int | None = Field(default=None, ge=1)
    patience: int | None = Field(default=6, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)


class EvaluationSettings(Section):
    resamples: int = Field(default=1000, ge=100)
    small_table_rows: int = Field(default=1000, ge=0)
    folds: int = Field(default=5, ge=2)
    repeats: int | None = Field(default=None, ge=1)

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
    block: BlockLimits = BlockLimits()
    retrain: Limits = Limits()
    retrain_cooldown: Duration = Field(default=timedelta(days=1), ge=timedelta(0))
    """After drift has started a retrain, how long it waits before it starts another."""
    ignore: ColumnNames = []


class PromotionSettings(Section):
    compare: bool = True
    tolerance: Limit = None


class RetentionSettings(Section):
    """What scheduled flows keep. A version stays if either setting asks for it."""

    versions: int | None = Field(default=None, ge=1)
    age: Duration | None = Field(default=None, ge=timedelta(0))


class RunConfig(Section):
    """Every setting of a run. docs/settings.md describes them."""

    format_version: int = FORMAT_VERSION
    data: str
    name: str | None = None
    target: ColumnName | None = None
    task: Task | None = None
    target_transform: Transform | None = None
    balance_classes: float = Field(default=0, ge=0, le=1)
    id: ColumnName | None = None
    time: ColumnName | None = None
    label_delay: Span | None = None
    """How long after a row's time its label becomes known."""
    group: ColumnName | None = None
    weight: ColumnName | None = None
    ignore: ColumnNames = []
    categorical: ColumnNames = []
    derive: list[dict[str, Any]] = []
    """Steps that add columns; ``latentab.derived`` declares their settings."""
    history: HistoryChoiceSettings = HistoryChoiceSettings()
    known_in_advance: ColumnNames = []
    encoder: str = "auto"
    warm_start: Names = []
    warm_start_is_label_free: bool = False
    models: Annotated[Names, Field(min_length=1)] = ["lightgbm", "xgboost"]
    metric: Annotated[str, AfterValidator(lambda v: v.lower().replace("-", "_"))] | None = None
    model_settings: dict[str, dict[str, Any]] = {}
    """For each model, parameters for its library; ``models/own_settings.py`` checks them."""
    threshold: Threshold | None = None
    costs: Costs | None = None
    calibrate: bool = True
    non_negative: bool = True
    """Whether predictions stay at 0 or above if every training label does."""
    slices: ColumnNames = []
    seed: int = Field(default=0, ge=0, lt=2**30)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cuda_graphs: bool = False
    compile: bool = False
    time_budget: float | None = Field(default=None, gt=0)
    total_time_budget: float | None = Field(default=None, gt=0)
    memory_budget: ByteSize = Field(default=ByteSize(1_500_000_000), ge=1_000_000)
    dask: str | None = None
    require_lift: bool = False
    refit: bool | None = None
    """If this is not set, only a retrain that splits by time is refitted."""
    force: bool = False
    append: bool = False
    """Without a key: whether the rows are all new, even those that equal a stored one."""
    keep_superseded: bool = True
    rows_per_file: int | None = Field(default=None, ge=100)
    retention: RetentionSettings = RetentionSettings()
    csv: CsvSettings = CsvSettings()
    validation: ValidationSettings = ValidationSettings()
    groups: GroupSettings = GroupSettings()
    split: SplitSettings = SplitSettings()
    preparation: PreparationSettings = PreparationSettings()
    text: TextSettings = TextSettings()
    pretrain: dict[str, Any] = {}
    """The chosen encoder's own settings; its module declares them."""
    cross_fit: CrossFitSettings = CrossFitSettings()
    boosting: BoostingSettings = BoostingSettings()
    fine_tune: FineTuneSettings = FineTuneSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    monitor: MonitorSettings = MonitorSettings()
    promotion: PromotionSettings = PromotionSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_format("The config", self.format_version, FORMAT_VERSION)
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

    @property
    def named_columns(self) -> list[tuple[str, str]]:
        """A (setting, column) pair for every column that the config mentions."""
        named = [(key, getattr(self, key)) for key in ("target", "id", "time", "group", "weight")]
        named += [("split.column", self.split.column), ("groups.lead", self.groups.lead)]
        named += [(key, column) for key in COLUMN_LISTS for column in attrgetter(key)(self)]
        return [(key, column) for key, column in named if column is not None]

    @property
    def inputs(self) -> list[str]:
        """The places of the data, the side tables, the logs and their lookups."""
        nested = (step.get("lookups") for step in self.derive)
        steps = [*self.derive, *(e for found in nested if isinstance(found, list) for e in found)]
        tables = (step.get("table") for step in steps if isinstance(step, dict))
        return [self.data, *(table for table in tables if isinstance(table, str))]

    @property
    def key_columns(self) -> list[str]:
        """The id and time columns. Empty without an id: a row's values then identify it."""
        return list(dict.fromkeys(filter(None, (self.id, self.time)))) if self.id else []

    @property
    def stored_key(self) -> list[str]:
        """The key of a stored row: the group if groups are collapsed, else ``key_columns``."""
        return [self.group] if self.group and self.groups.collapse else self.key_columns


def load_config(
    source: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    events: Sequence[str] = (),
) -> RunConfig:
    """Read a YAML file or a mapping, then apply overrides, whose keys may be dotted.

    Each file in ``events`` adds a history step with the default settings.
    """
    values = dict(source) if isinstance(source, Mapping) else _read_yaml(Path(source))
    if events and isinstance(steps := values.get("derive") or [], list):
        values["derive"] = [*steps, *({"kind": "history", "table": path} for path in events)]
    where = "" if isinstance(source, Mapping) else f"{source}: "
    config = parse(RunConfig, with_overrides(values, overrides or {}), where=where)
    for place in config.inputs:
        is_url(place)  # one with a secret in it is refused before anything records it
    return config


def with_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of nested settings with overrides such as ``{"split.test": 0.1}`` applied."""
    merged = dict(values)
    for key, value in overrides.items():
        head, _, rest = key.partition(".")
        inner = merged.get(head)
        if rest and head == "derive":
            merged[head] = _with_step_override(
                inner if isinstance(inner, list) else [], rest, value
            )
        else:
            section = inner if isinstance(inner, Mapping) else {}
            merged[head] = with_overrides(section, {rest: value}) if rest else value
    return merged


def step_name(step: Mapping[str, Any]) -> str:
    """Return a derive step's ``name``, or else the stem of its ``table``, or else its ``kind``."""
    return str(step.get("name") or Path(str(step.get("table") or "")).stem or step.get("kind"))


def _with_step_override(steps: list[Any], key: str, value: Any) -> list[Any]:
    """Apply an override whose key is ``NAME.SETTING`` to every derive step of that name."""
    wanted, _, setting = key.partition(".")
    names = [step_name(step) if isinstance(step, Mapping) else "" for step in steps]
    if wanted not in names or not setting:
        raise InputError(
            f"derive.{key} must be derive.NAME.SETTING, for a step in the config. "
            + did_you_mean(wanted, names)
        )
    return [
        with_overrides({**step, **({"name": name} if "table" in step else {})}, {setting: value})
        if name == wanted
        else step
        for name, step in zip(names, steps, strict=True)
    ]


def parse(kind: type[T], values: Mapping[str, Any], section: str = "", where: str = "") -> T:
    """Build a config section or an encoder's settings, or say which settings are wrong."""
    try:
        if dataclasses.is_dataclass(kind):
            _check_keys(values, [field.name for field in dataclasses.fields(kind)])
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problems = []
        for found in error.errors()[:_MAX_PROBLEMS]:
            key = ".".join(str(part) for part in (section, *found["loc"]) if part != "")
            cause = found["msg"].removeprefix("Value error, ")
            given = "" if isinstance(found["input"], Mapping) else f", got {found['input']!r:.80}"
            problems.append(f"{key or 'settings'}: {cause}{given}")
        raise InputError(where + "; ".join(problems)) from None
    except InputError as error:
        raise InputError(f"{where}{section}: {error}") from None


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = load_yaml(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings as 'key: value' lines.")
    anchor_paths(values, path.resolve().parent)
    return values


def anchor_paths(values: dict[str, Any], folder: Path) -> None:
    """Resolve the settings' relative paths against ``folder``, in place.

    A config file then means the same from any working folder.
    """

    def anchored(value: Any) -> Any:
        return absolute(value, folder) if isinstance(value, str) else value

    steps = values["derive"] if isinstance(values.get("derive"), list) else []
    nested = (step.get("lookups") for step in steps if isinstance(step, dict))
    steps = [*steps, *(each for found in nested if isinstance(found, list) for each in found)]
    for section, key in ((values, "data"), *((step, "table") for step in steps)):
        if isinstance(section, dict) and key in section:
            section[key] = anchored(section[key])
    text = values.get("text")
    model = anchored(text.get("model") or None) if isinstance(text, dict) else None
    if isinstance(model, str) and Path(model).is_dir():  # else it is a name on the hub
        values["text"]["model"] = model
    if isinstance(sources := split_commas(values.get("warm_start")), list):
        values["warm_start"] = [anchored(s) if names_a_file(str(s)) else s for s in sources]


def names_a_file(source: str) -> bool:
    """Whether an entry of ``warm_start`` is a file's path rather than ``NAME[@VERSION]``."""
    return "/" in source or source.lower().endswith((".parquet", ".csv"))


def parse_list(text: str) -> list[Any]:
    """Parse text such as ``a,b,null,[c,d]`` as a list, by the rules of a config file."""
    try:
        return load_yaml(f"[{text}]")
    except yaml.YAMLError as error:
        raise InputError(f"{text!r} is not a list of values such as 0,0.1,0.2.") from error
