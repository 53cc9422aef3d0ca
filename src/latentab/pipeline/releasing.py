"""What follows publishing: the report, MLflow's links and registry, and moves of ``current``."""

from pathlib import Path
from typing import Any

from latentab.feature_store.files import write_whole
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.state import begin_move, finish_move, locked, version_before
from latentab.pipeline.job import log
from latentab.pipeline.results import summarise
from latentab.tracking.backend import check_reachable


def announce(home: Path, feature_set: FeatureSet, number: int) -> dict[str, Any]:
    """Safe to repeat, and so it also completes what a killed run left undone."""
    from latentab.tracking.registry import register, set_alias
    from latentab.tracking.runs import link_to_version

    version = feature_set.folder(number)
    if not feature_set.report(number).exists():
        page = _page(feature_set, number)
        link_to_version(home, version, page)
        register(home, version)
        _keep(feature_set, number, page)
    with locked(feature_set):
        if feature_set.current() is not None:
            set_alias(home, feature_set.find(None))
    return summarise(feature_set, number)


def write_report(feature_set: FeatureSet, number: int) -> Path:
    _keep(feature_set, number, _page(feature_set, number))
    return feature_set.report(number)


def move_current(home: Path, feature_set: FeatureSet, number: int | None) -> dict[str, Any]:
    """To the given version, or else back. If MLflow fails, the link stays where it was."""
    from latentab.tracking.registry import set_alias

    check_reachable(home)
    with locked(feature_set):
        before, rollback = feature_set.current(), number is None
        number = version_before(feature_set) if number is None else number
        set_alias(home, feature_set.find(number))
        begin_move(feature_set, number, remember=not rollback)
        finish_move(feature_set)
    result = summarise(feature_set, number)
    if before and (fewer := summarise(feature_set, before)["n_rows"] - result["n_rows"]) > 0:
        log.warning(
            "version %d has %s fewer rows than version %d. An update brings them back.",
            number,
            f"{fewer:,}",
            before,
        )
    return {**result, "previous": before}


def _page(feature_set: FeatureSet, number: int) -> str:
    from latentab.report.page import render

    return render(feature_set.folder(number))


def _keep(feature_set: FeatureSet, number: int, page: str) -> None:
    with locked(feature_set):
        feature_set.report(number).parent.mkdir(exist_ok=True)
        write_whole(feature_set.report(number), page.encode())
