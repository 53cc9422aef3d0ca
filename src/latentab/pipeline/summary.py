"""What the commands and flows report of a published version."""

from typing import Any

from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.state import State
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
    "verdict",
    "sentence",
)


def summarise(feature_set: FeatureSet, version: Version) -> dict[str, Any]:
    manifest = version.manifest
    evaluation = manifest.evaluation.as_json() if manifest.evaluation else {}
    return {
        "name": manifest.name,
        "version": manifest.version,
        "created_at": manifest.created_at,
        "made_by": manifest.made_by,
        "n_rows": manifest.n_rows,
        "space": manifest.space,
        "path": str(version.data),
        "current": feature_set.current() == version.number,
        "pinned": version.number in State.of(feature_set).pinned,
        "encoder": manifest.encoder.name,
        "label_exposed": manifest.encoder.label_exposed,
        "lookups": {
            name: str(version.path / found.file) for name, found in manifest.lookups.items()
        },
        "refitted": manifest.encoder.refitted,
        "scores": evaluation.get("scores", []),
        **{key: evaluation.get(key) for key in _EVALUATION},
        "ladder": ladder(manifest.evaluation) if manifest.evaluation else [],
        "usage": (usage := evaluation.get("usage"))
        and {
            "way": usage["way"],
            "test": usage["test"],
            "advice": usage_advice(usage),
            "snippet": usage_snippet(version.data, usage),
        },
        "repeated_rows": manifest.split.repeated,
        "promotion": manifest.promotion and manifest.promotion.as_json(),
        "validation": manifest.validation.as_json(),
        "report": str(feature_set.storage.path(version.report)),
        "warnings": manifest.warnings,
        "mlflow_run_id": manifest.mlflow.run_id,
    }
