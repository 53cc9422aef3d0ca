"""The manifest, which says what a version holds and how it was made. docs/store.md lists its keys.

A field with a default is one that some stored manifests lack. It is written only where it was set,
so a manifest that is read and written again has the keys that it had.
"""

import json
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from latentab import formats
from latentab.base.errors import DamageError
from latentab.config import RunConfig, load_config

MANIFEST_WAY_BACK = (
    "The version's MLflow run has a copy of it. Or make another version current with "
    "'latentab rollback' or 'latentab promote', and remove this one with 'latentab gc'."
)


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="allow", validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values for some fields, which are validated."""
        return self.model_validate(
            {**self.model_dump(exclude_unset=True, by_alias=False), **changes}
        )


class FileRecord(Record):
    bytes: int
    sha256: str


class DataRecord(Record):
    """The table that was given to the run or update."""

    location: str
    fingerprint: str
    n_rows: int
    notes: list[str] = []
    """What the reader changed or assumed."""
    last_date: str | float | None = None
    """For a question, the newest date that has rows."""
    cursor: dict[str, Any] | None = None
    """For a table in a database, where the next update can start to read it."""
    added: int | None = None
    changed: int | None = None
    removed: int | None = None


class InputRecord(Record):
    """A pinned log or side table."""

    name: str
    role: str
    key: list[str]
    location: str
    n_rows: int
    changed_keys: int
    """How many keys may have other rows than in the version that this one was made from."""
    read_at: float
    """In seconds since 1970."""


class ColumnsRecord(Record):
    source: list[str]
    derived: list[str]
    embedding: list[str]
    scores: list[str]


class ValidationRecord(Record):
    success: bool
    expectations: int
    warnings: int
    findings: list[str] = []


class SplitRecord(Record):
    method: str
    key: list[str]
    group: str | None
    rows: dict[str, int]
    """The number of rows in each split."""
    unlabelled: int
    repeated: int = 0
    """The number of rows that are copies of an earlier row."""


class MemoryRecord(Record):
    budget: int
    bytes_per_row: int
    rows: int
    """How many rows were loaded for training and for the comparison."""
    sampled: bool


class WarmColumn(Record):
    source: str
    known: int
    new: int


class WarmStartRecord(Record):
    """What the encoder started from, and whether that had seen labels which it should not have."""

    sources: list[str]
    spaces: list[str | None]
    columns: dict[str, WarmColumn]
    held_out_rows_seen: int
    fold_rows_seen: int
    untraced: bool
    exposed: bool
    spoils_verdict: bool
    latest_label_time: float | str | None
    layers: bool = False
    """Whether the hidden layers were carried over as well as the category vectors."""


class EncoderRecord(Record):
    name: str
    settings: dict[str, Any]
    uses_labels: bool
    cross_fitted: bool
    label_exposed: bool
    warm_start: WarmStartRecord | None
    latest_label_time: float | str | None
    refitted: bool
    network_share: float | None
    dropped_columns: dict[str, str]
    input_weights: dict[str, float] | None
    device: str
    epochs: float
    validation_loss: float | None
    kept_checks: list[int]
    seconds: float
    cut_short: bool
    resumed_at_step: int | None = None


class Score(Record):
    """How one candidate model did. Gains are over the best raw model, on test rows."""

    model: str
    features: str
    validation: float
    test: float
    gain_over_raw: float
    gain_low: float | None = None
    gain_high: float | None = None
    rounds: int
    seconds: float
    cut_short: bool = False
    """Whether ``total_time_budget`` stopped it early."""
    metrics: dict[str, float]

    @property
    def title(self) -> str:
        return f"{self.model} on {self.features}"


class GainRecord(Record):
    """A difference between two scores, positive when better, with its 95% interval."""

    value: float
    low: float | None
    high: float | None


class LiftRecord(GainRecord):
    from_embeddings: float
    from_scores: float
    method: str
    notes: list[str] = []


class Evaluation(Record):
    metric: str
    scores: list[Score]
    champion: Score
    best_raw: Score
    best_learned: Score
    lift: LiftRecord
    stored_lift: GainRecord | None = None
    history_lift: GainRecord | None = None
    without_history: float | None = None
    """The test score of the best raw model when it is fitted without the history columns."""
    total_lift: GainRecord | None = None
    """The gain over that of the history and the learned columns together."""
    last_time: float | None = None
    """For a question, the test score of "the same as last time"."""
    quick_lift: GainRecord | None = None
    """The gain over that of ``without_history``, which for a question has the quick aggregates."""
    last_time_lift: GainRecord | None = None
    """The champion's gain over it."""
    usage: dict[str, Any] | None = None
    """The recommended way of using the store, as ``report/snippets.py`` needs it."""
    verdict: str
    sentence: str
    boosting: dict[str, Any]


class Promotion(Record):
    """Whether a newly trained version became the current one, and why."""

    promoted: bool
    reason: str
    compared_with: int | None = None
    score: float | None = None
    current_score: float | None = None
    n_rows: int | None = None
    shortfall: float = 0


class MonitorRecord(Record):
    """One measure of how an update's rows differ from those that the encoder was evaluated on."""

    name: str
    value: float
    columns: dict[str, float]
    action: Literal["warn", "retrain", "block"] | None
    limit: float | None


class Performance(Record):
    """The champion's score on labels that arrived after it was trained, with its 95% interval."""

    metric: str
    value: float
    low: float
    high: float
    rows: int
    at_training: float
    """Its score on the test rows."""
    measured_at: str


class LookupRecord(Record):
    file: str
    columns: list[str]
    unknown: list[float]
    label_exposed: bool
    note: str


class ChildRun(Record):
    model: str
    features: str
    run_id: str
    model_uri: str


class TrackingRecord(Record):
    tracking_uri: str
    experiment_id: str
    run_id: str
    models: dict[str, str]
    """The URIs of the logged ``encoder`` and, where there is a target, ``champion``."""
    children: list[ChildRun]


class Description(Record):
    """The part of a manifest that is known before the version is logged and published."""

    name: str
    made_by: Literal["run", "update", "catch-up", "delete"]
    latentab_version: str
    parent_version: int | None
    trained_as: int | None = None
    fingerprint: str | None = None
    suite_digest: str | None = None
    deleted: str | None = None
    """The digest of the list of deleted entities, none of which this version holds."""
    read_at: str | None = None
    """When the run that trained the encoder read its rows."""
    space: str
    n_rows: int
    types: dict[str, str] = Field(validation_alias="schema", serialization_alias="schema")
    columns: ColumnsRecord
    config: dict[str, Any]
    data: DataRecord
    inputs: list[InputRecord] = []
    validation: ValidationRecord
    derivation: dict[str, Any] | None
    split: SplitRecord
    memory: MemoryRecord | None = None
    encoder: EncoderRecord
    curves: list[dict[str, int | float]] = []
    lookups: dict[str, LookupRecord]
    evaluation: Evaluation | None
    promotion: Promotion | None = None
    shortfall: float = 0
    """What promotions up to this version have lost in the metric, and not won back. A version that
    was held back has none, since whoever promotes it accepts it as the new standard."""
    monitor: list[MonitorRecord] = []
    performance: Performance | None = None
    """On the labels that this update brought."""
    performance_history: list[Performance] = []
    """The same for the latest updates with this encoder, this one included."""
    warnings: list[str]

    @cached_property
    def settings(self) -> RunConfig:
        """``config``, with defaults for the settings that did not exist when it was written."""
        return load_config(self.config)


class Manifest(Description):
    format_version: int
    version: int
    created_at: str
    mlflow: TrackingRecord
    files: dict[str, FileRecord]

    @classmethod
    def parse(cls, content: bytes, where: object) -> Self:
        try:
            return cls.model_validate(formats.upgraded("manifest", json.loads(content), where))
        except (json.JSONDecodeError, UnicodeDecodeError, AttributeError, ValidationError) as error:
            cause = " ".join(str(error).splitlines()[:3])
            raise DamageError(
                f"{where} is damaged and cannot be read ({cause}). {MANIFEST_WAY_BACK}"
            ) from error

    def encode(self) -> bytes:
        first = {key: getattr(self, key) for key in ("format_version", "name", "version")}
        return json.dumps(first | self.as_json(), indent=1, allow_nan=False).encode()

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def encoder_version(self) -> int:
        """The version whose run trained this version's encoder."""
        return self.trained_as or self.version

    def description(self) -> Description:
        """Return what an update of this version starts from."""
        own = set(Manifest.model_fields) - set(Description.model_fields)
        return Description.model_validate(self.model_dump(exclude_unset=True, exclude=own))
