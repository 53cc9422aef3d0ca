"""``move``: taking a feature set from a disk to a bucket."""

from pathlib import Path
from typing import Any

from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.moving import move_to_bucket
from latentab.feature_store.stores import Store
from latentab.pipeline.state.work import publishing_work
from latentab.pipeline.steps.announce import write_report
from latentab.pipeline.summary import summarise
from latentab.tracking.backend import check_reachable
from latentab.tracking.runs import link_to_version


def move(home: Path, name: str, url: str) -> dict[str, Any]:
    FeatureSet.existing(home, name)
    check_reachable(home)
    with publishing_work(home, name, resumable=False):
        moved = move_to_bucket(Store.of(home), name, url)
        version = moved.find(moved.current() or moved.numbers()[-1])
        # The report's scripts and the run's tags say where the rows are.
        link_to_version(home, version, write_report(moved, version).read_text("utf-8"))
    return summarise(moved, version) | {"store": url.rstrip("/"), "versions": moved.numbers()}
