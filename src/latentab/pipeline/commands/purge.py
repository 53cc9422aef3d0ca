"""``delete --purge``: taking the deleted entities out of older versions and out of MLflow."""

import json
from contextlib import suppress
from pathlib import Path

from latentab.applying.loaded_version import LoadedVersion
from latentab.feature_store.files import describe_all
from latentab.feature_store.layout import SUITE, FeatureSet, Version, VersionFolder
from latentab.feature_store.publishing import known_checksums, with_manifest
from latentab.feature_store.sent_scores import SentScores
from latentab.pipeline.forgetting.incoming import without_deleted
from latentab.pipeline.forgetting.scrubbing import Scrubber, without_quotes
from latentab.pipeline.state.work import Work
from latentab.pipeline.steps.announce import write_report
from latentab.pipeline.steps.successor import counted
from latentab.readers.source import Source
from latentab.tracking.cleanup import editing_artifacts
from latentab.tracking.runs import link_to_version
from latentab.tracking.serving import ARTIFACT

REMAINS = [
    "the fitted weights, trees and statistics, which learned from their rows, until you retrain "
    "and gc removes the older versions",
    "their share in other rows' group and history columns",
    "events and side-table rows that are keyed by something other than their id",
    "hashes of their ids and keys, which keep them out",
    "your own sources and outputs, Prefect's logs, other tracking stores, backups, and a bucket's "
    "earlier object versions",
]


def purge(work: Work, scrubber: Scrubber) -> list[int]:
    """Return the versions that were rewritten.

    MLflow comes first, since the versions' rows are what tells which values to look for.
    """
    feature_set, purged = work.feature_set, []
    _purge_tracking(work.home, feature_set, scrubber)
    storage = feature_set.storage
    with storage.lock():
        suite, new = storage.path(SUITE), work.new_folder("suite") / SUITE
        if suite.exists() and scrubber.suite(suite, new):
            storage.write(SUITE, new.read_bytes())
        for version in feature_set.versions():
            if _rewrite(version, scrubber, VersionFolder(work.new_folder("purge"))):
                purged.append(version.number)
        for sending in SentScores.of(feature_set).sendings:
            rows = Source.of(sending.rows(feature_set), sending.file)
            if (kept := without_deleted(rows, scrubber.traces.deleted)) is not rows:
                sending.save_rows(feature_set, kept.read())
        storage.sweep()
    for version in map(feature_set.version, purged):
        if version.manifest.made_by == "run":
            write_report(feature_set, version)
            link_to_version(work.home, version, (storage.read(version.report) or b"").decode())
    return purged


def _rewrite(version: Version, scrubber: Scrubber, staged: VersionFolder) -> bool:
    manifest = without_quotes(version.manifest)
    if not scrubber.version(version, staged) and manifest.encode() == version.manifest.encode():
        return False
    files = describe_all(staged.path, known_checksums(version))
    manifest = manifest.replace(files=files, **counted(manifest, staged))
    version.storage.remove([version.report])
    version.storage.replace(version.number, staged.path, with_manifest(staged, manifest))
    return True


def _purge_tracking(home: Path, feature_set: FeatureSet, scrubber: Scrubber) -> None:
    spaces, clean_runs = {}, set()
    for version in feature_set.versions():
        manifest = version.manifest
        spaces[manifest.mlflow.models.get("champion")] = manifest.space
        has_quotes = without_quotes(manifest).encode() != manifest.encode()
        if not has_quotes and version.number not in scrubber.traces.holders:
            clean_runs.add(manifest.mlflow.run_id)

    def edit_run(run_id: str, folder: Path) -> bool:
        if run_id not in clean_runs:
            for name in ("report.html", "plots/slices.png"):
                (folder / name).unlink(missing_ok=True)
        scrubber.folder(folder, describe_all(folder, {}))
        return True

    def edit_model(uri: str, folder: Path) -> bool:
        """Which rows a nearest-neighbour model holds can be told only for a version's champion."""
        own = folder / "artifacts" / ARTIFACT
        with suppress(FileNotFoundError):
            is_knn = json.loads((own / "predictor/predictor.json").read_bytes())["model"] == "knn"
            if is_knn and uri not in spaces:
                return False
        loaded = LoadedVersion.from_artifact(own)
        scrubber.folder(own, describe_all(own, {}), loaded, spaces.get(uri, ""))
        return True

    editing_artifacts(home, feature_set.name, edit_run, edit_model)
