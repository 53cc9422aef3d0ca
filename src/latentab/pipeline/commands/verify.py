"""``verify``: checking a feature set's files, and with ``--repair`` mending them first."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from latentab.base.errors import DamageError
from latentab.feature_store import checking
from latentab.feature_store.layout import FeatureSet, find_version
from latentab.pipeline.state.pending import Pending


def verify(home: Path, reference: str, repair: bool) -> dict[str, Any]:
    """A ``reference`` with no version means every version."""
    name, at, _ = reference.partition("@")
    feature_set, numbers, repaired = FeatureSet.named(home, name), [], []
    with suppress(DamageError):
        FeatureSet.existing(home, name)
    try:
        repaired += feature_set.storage.repair() if repair else []
        numbers = [find_version(home, reference)[1].number] if at else feature_set.numbers()
        repaired += checking.repair(feature_set, numbers, [Pending]) if repair else []
        problems = checking.verify(feature_set, numbers, [Pending])
    except DamageError as error:
        problems = [str(error)]
    return {"name": name, "versions": numbers, "problems": problems, "repaired": repaired}
