"""``promote`` and ``rollback``: making another version the current one."""

import logging
from pathlib import Path
from typing import Any

from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.state import remember_replacement, version_before
from latentab.pipeline.summary import summarise
from latentab.tracking.backend import check_reachable
from latentab.tracking.registry import set_alias

log = logging.getLogger("latentab")


def move_current(home: Path, feature_set: FeatureSet, number: int | None) -> dict[str, Any]:
    """Promote the given version, or roll back if it is None. If MLflow fails, nothing moves."""
    check_reachable(home)
    with feature_set.storage.lock():
        before = feature_set.current()
        version = feature_set.find(version_before(feature_set) if number is None else number)
        set_alias(home, version)
        if number is not None:
            remember_replacement(feature_set, number)
        feature_set.storage.make_current(version.name)
    n_before = feature_set.version(before).manifest.n_rows if before else 0
    if (fewer := n_before - version.manifest.n_rows) > 0:
        log.warning(
            "version %d has %s fewer rows than version %d. An update brings them back.",
            version.number,
            f"{fewer:,}",
            before,
        )
    return {**summarise(feature_set, version), "previous": before}
