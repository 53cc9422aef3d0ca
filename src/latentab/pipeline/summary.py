"""What the commands and flows report of a published version."""

from typing import Any

from latentab.config import Roles
from latentab.config.durations import span_in_words
from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.state import State
from latentab.report.advice import the_advice
from latentab.report.ladder import ladder
from latentab.report.snippets import usage_advice, usage_snippet

_EVALUATION = (
    "metric",
    "champion",
    "best_raw",
    "best_learned",
    "lift",
    "stored_lift",
    "history_lift",
    "last_time_lift",
    "verdict",
    "sentence",
)


def list_versions(feature_set: FeatureSet, last: int | None) -> dict[str, Any]:
    """With ``last``, list only that many, and the current one and those that are pinned."""
    numbers, current, pinned = feature_set.numbers(), feature_set.current(), _pins(feature_set)
    wanted = {*numbers[-(last or 0) :], current, *pinned}
    versions = (feature_set.version(number) for number in numbers if number in wanted)
    return {
        "name": feature_set.name,
        "current": current,
        "n_versions": len(numbers),
        "versions": [_summary(version, current, pinned) for version in versions],
    }


def summarise(feature_set: FeatureSet, version: Version) -> dict[str, Any]:
    return _summary(version, feature_set.current(), _pins(feature_set))


def described(config: Roles) -> dict[str, Any]:
    """Return a question's settings, with their defaults filled in."""
    spans = {key: span_in_words(span) for key, span in config.question or () if key != "label"}
    return {"label": config.label, "id": config.id, "time": config.time, **spans}


def _question(version: Version) -> dict[str, Any]:
    return described(version.manifest.settings) | {"last_date": version.manifest.data.last_date}


def _pins(feature_set: FeatureSet) -> list[int]:
    return State.of(feature_set).pinned


def _summary(version: Version, current: int | None, pinned: list[int]) -> dict[str, Any]:
    manifest, data = version.manifest, version.location()
    evaluation = manifest.evaluation.as_json() if manifest.evaluation else {}
    return {
        "name": manifest.name,
        "version": manifest.version,
        "created_at": manifest.created_at,
        "made_by": manifest.made_by,
        "n_rows": manifest.n_rows,
        "space": manifest.space,
        "path": data,
        "current": current == version.number,
        "pinned": version.number in pinned,
        "encoder": manifest.encoder.name,
        "label_exposed": manifest.encoder.label_exposed,
        "lookups": {name: version.location(found.file) for name, found in manifest.lookups.items()},
        "refitted": manifest.encoder.refitted,
        "scores": evaluation.get("scores", []),
        **{key: evaluation.get(key) for key in _EVALUATION},
        "advice": " ".join(the_advice(manifest.evaluation)).strip()
        if manifest.evaluation
        else None,
        "question": _question(version) if manifest.config.get("label") else None,
        "ladder": ladder(manifest.evaluation) if manifest.evaluation else [],
        "usage": (usage := evaluation.get("usage"))
        and {
            "way": usage["way"],
            "test": usage["test"],
            "advice": usage_advice(usage),
            "snippet": usage_snippet(data, usage),
        },
        "repeated_rows": manifest.split.repeated,
        "promotion": manifest.promotion and manifest.promotion.as_json(),
        "validation": manifest.validation.as_json(),
        "report": version.storage.location(version.report),
        "warnings": manifest.warnings,
        "mlflow_run_id": manifest.mlflow.run_id,
    }
