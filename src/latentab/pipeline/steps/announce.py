"""The announce step: write the report, and bring MLflow's runs and registry up to date."""

import logging
from pathlib import Path
from typing import Any

from mlflow import MlflowException

from latentab.base.errors import InputError
from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.sent_scores import SentScores
from latentab.pipeline.state.pending import changing_pending
from latentab.pipeline.steps.outcomes import judge_sent_scores
from latentab.pipeline.summary import summarise
from latentab.report.page import render
from latentab.tracking.registry import register, set_alias
from latentab.tracking.runs import link_to_version
from latentab.tracking.sent_scores import latest_backtest, log_outcomes

log = logging.getLogger("latentab")


def announce(home: Path, feature_set: FeatureSet, number: int) -> dict[str, Any]:
    """Return the version's summary. It is safe to repeat, and completes what earlier calls left.

    The version is published by now, so a fault in MLflow is only a warning.
    """
    with feature_set.storage.batching():
        return _announce(home, feature_set, number)


def _announce(home: Path, feature_set: FeatureSet, number: int) -> dict[str, Any]:
    version = feature_set.find(number)
    is_new = feature_set.storage.read(version.report) is None
    with changing_pending(feature_set) as pending:
        wanted = {*pending.unregistered, *([number] if is_new else [])}
        pending.unregistered = sorted(wanted.intersection(feature_set.numbers()))
    warnings = []
    try:
        has_outcomes = number == feature_set.current() and _review_scores(home, version)
    except (InputError, MlflowException, OSError) as error:
        has_outcomes = False
        warnings.append(f"the scores that were sent out could not be judged ({error}).")
        log.warning("%s", warnings[-1])
    if is_new or has_outcomes:
        write_report(feature_set, version)
    try:
        for each in pending.unregistered:
            _register(home, feature_set, feature_set.version(each))
        with feature_set.storage.lock():
            if feature_set.current() is not None:
                set_alias(home, feature_set.find(None))
    except (MlflowException, OSError) as error:
        warnings.append(
            f"version {number} is published, but MLflow's model registry could not be brought up "
            f"to date ({error}). The next run, update or refresh will try again."
        )
        log.warning("%s", warnings[-1])
    summary = summarise(feature_set, version)
    return summary | {"warnings": summary["warnings"] + warnings}


def write_report(feature_set: FeatureSet, version: Version) -> Path:
    with version.explaining_damage():
        page = render(version).encode()
    with feature_set.storage.lock():
        feature_set.storage.write(version.report, page)
    return feature_set.storage.path(version.report)


def _review_scores(home: Path, version: Version) -> bool:
    """Return whether the report has anything new to show of the scores that were sent out."""
    feature_set, name = version.feature_set, version.manifest.name
    judge_sent_scores(version)
    if not (before := SentScores.of(feature_set)).judged:
        return False
    backtest = latest_backtest(home, name, version.manifest.settings)
    untold = [each for each in before.judged if not each.is_logged]
    if not untold and backtest == before.backtest:
        return False
    log_outcomes(home, name, before.model_copy(update={"backtest": backtest}), untold)
    with feature_set.storage.lock():
        record = SentScores.of(feature_set)
        for each in record.sendings:
            each.is_logged |= each in untold
        record.backtest = backtest
        record.save(feature_set)
    return True


def _register(home: Path, feature_set: FeatureSet, version: Version) -> None:
    page = feature_set.storage.read(version.report)
    link_to_version(home, version, page.decode() if page else render(version))
    register(home, version)
    with changing_pending(feature_set) as pending:
        pending.unregistered = [n for n in pending.unregistered if n != version.number]
