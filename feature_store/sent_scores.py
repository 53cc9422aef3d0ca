"""The scores that scoring runs have sent out, and how they did once their labels were known.

They are beside the versions, since they outlive the version that made them.
"""

import io
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from latentab.feature_store.state import StateFile

if TYPE_CHECKING:
    import polars as pl

    from latentab.feature_store.layout import FeatureSet


class Outcome(BaseModel):
    metric: str
    value: float
    low: float | None
    high: float | None
    rows: int
    among_top: float | None = None
    """The mean label of the rows that were sent, if only the top ones were."""
    among_all: float | None = None


class Sending(BaseModel):
    file: str
    time: str | float
    """The moment as of which the entities were scored."""
    version: int
    asked: list[Any]
    """What its scores are about. They are judged only while the feature set is about the same."""
    n_rows: int
    n_sent: int
    n_labels: int = 0
    """How many of its labels were known when it was last judged."""
    is_settled: bool = False
    outcome: Outcome | None = None
    is_logged: bool = False
    """Whether MLflow has this outcome."""

    def rows(self, feature_set: "FeatureSet") -> "pl.DataFrame":
        """There are none if the run was killed before it wrote them."""
        import polars as pl

        content = feature_set.storage.read(self.file)
        return pl.DataFrame() if content is None else pl.read_parquet(content)

    def save_rows(self, feature_set: "FeatureSet", rows: "pl.DataFrame") -> None:
        rows.write_parquet(content := io.BytesIO())
        feature_set.storage.write(self.file, content.getvalue())


class SentScores(StateFile):
    FILE = "scores.json"
    WAY_BACK = "Restore it from a backup, or remove it and the folder scores beside it."

    sendings: list[Sending] = Field(default_factory=list)
    backtest: dict[str, Any] | None = None
    """The ``metric``, ``score`` and ``periods`` of the latest backtest of the same question."""

    @property
    def judged(self) -> list[Sending]:
        return [each for each in self.sendings if each.outcome]
