"""What the commands report of a published version."""

from typing import Any

from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.state import State

_EVALUATION = ("metric", "champion", "best_raw", "best_learned", "lift", "verdict", "sentence")


def summarise(feature_set: FeatureSet, number: int) -> dict[str, Any]:
    version = feature_set.folder(number)
    manifest = version.manifest()
    evaluation = manifest["evaluation"] or {}
    return {
        **{
            key: manifest[key]
            for key in ("name", "version", "created_at", "made_by", "n_rows", "space")
        },
        "path": str(version.data),
        "current": feature_set.current() == number,
        "pinned": number in State.of(feature_set).pinned,
        "encoder": manifest["encoder"]["name"],
        "label_exposed": manifest["encoder"]["label_exposed"],
        "lookups": {
            column: str(version.path / found["file"])
            for column, found in manifest["lookups"].items()
        },
        "refitted": manifest["encoder"]["refitted"],
        "scores": evaluation.get("scores", []),
        **{key: evaluation.get(key) for key in _EVALUATION},
        "promotion": manifest.get("promotion"),
        "validation": manifest["validation"],
        "report": str(feature_set.report(number)),
        "warnings": manifest["warnings"],
        "mlflow_run_id": manifest["mlflow"]["run_id"],
    }
