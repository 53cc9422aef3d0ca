"""``delete --purge``: taking the deleted entities out of older versions and out of MLflow."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import without_examples
from latentab.data.kinds import as_text
from latentab.feature_store.files import describe_all
from latentab.feature_store.layout import SUITE, FeatureSet, Version, VersionFolder
from latentab.feature_store.moving import unfinished_move
from latentab.feature_store.publishing import known_checksums, with_manifest
from latentab.feature_store.sent_scores import SentScores
from latentab.feature_store.stores import Store
from latentab.pipeline.forgetting.incoming import without_deleted
from latentab.pipeline.forgetting.scrubbing import Scrubber, without_quotes
from latentab.pipeline.state.pending import Pending, changing_pending
from latentab.pipeline.state.work import Work
from latentab.pipeline.steps.announce import write_report
from latentab.pipeline.steps.successor import counted
from latentab.readers.source import Source
from latentab.tracking.backend import open_client, shown_uri
from latentab.tracking.cleanup import Logged, edit_artifacts
from latentab.tracking.client import found_by
from latentab.tracking.registry import set_alias
from latentab.tracking.runs import link_to_version
from latentab.tracking.serving import ARTIFACT

REMAINS = [
    "the fitted weights, trees and statistics, which learned from their rows, until you retrain "
    "and gc removes the older versions",
    "their share in other rows' group and history columns",
    "events and side-table rows that are keyed by something other than their id",
    "hashes of their ids and keys, which keep them out",
    "other feature sets, your own sources and outputs, backups, and the logs of a Prefect server "
    "that is not the home's",
]


class IncompletePurgeError(OSError):
    def __init__(self, places: Sequence[str]) -> None:
        super().__init__(
            "the entities are deleted, but these copies of their data are out of reach:"
            + "".join(f"\n  - {place}" for place in places)
        )


def purge(work: Work, scrubber: Scrubber) -> tuple[list[int], list[str]]:
    """Return the versions that were rewritten, and describe the copies that are out of reach.

    MLflow comes first, since the versions' rows are what tells which values to look for.
    """
    feature_set, purged = work.feature_set, []
    kept = _purge_tracking(work.home, feature_set, scrubber)
    for report in (work.home / "backtests").glob(f"{work.name}-{'?' * 8}.html"):
        if "such as" in report.read_text("utf-8"):
            report.unlink()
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
            if (left := without_deleted(rows, scrubber.traces.deleted)) is not rows:
                sending.save_rows(feature_set, left.read())
        kept += storage.sweep()
        kept += filter(None, [unfinished_move(Store.of(work.home), work.name)])
    for version in map(feature_set.version, purged):
        if version.manifest.made_by == "run":
            write_report(feature_set, version)
            link_to_version(work.home, version, (storage.read(version.report) or b"").decode())
    if feature_set.current():
        set_alias(work.home, feature_set.find(None))
    return purged, kept


def quoted_in_records(home: Path, ids: pl.Series) -> list[str]:
    """Describe those of the home's own databases that have one of these ids in a message.

    Any file has short or numeric ids in it by chance, so those are not looked for.
    """
    telling = [text for text in as_text(ids) if len(text) > 5 and re.search("[A-Za-z@]", text)]

    def has_one(path: Path) -> bool:
        with path.open("rb") as file:
            last = b""
            while block := file.read(2**24):
                text = (last + block).decode(errors="ignore")
                if pl.Series([text]).str.contains_any(telling).item():
                    return True
                last = block[-1024:]
        return False

    remedies = {
        "prefect/prefect.db": "Prefect's logs; stop 'latentab serve', and remove that folder",
        "mlflow.db": "the settings or tags of a run",
    }
    return [
        f"{home / name}: {remedy}"
        for name, remedy in remedies.items()
        if telling and any(map(has_one, home.glob(f"{name}*")))
    ]


def _rewrite(version: Version, scrubber: Scrubber, staged: VersionFolder) -> bool:
    manifest = without_quotes(version.manifest)
    if not scrubber.version(version, staged) and manifest.encode() == version.manifest.encode():
        return False
    files = describe_all(staged.path, known_checksums(version))
    manifest = manifest.replace(files=files, **counted(manifest, staged))
    version.storage.remove([version.report])
    version.storage.replace(version.number, staged.path, with_manifest(staged, manifest))
    return True


def _purge_tracking(home: Path, feature_set: FeatureSet, scrubber: Scrubber) -> list[str]:
    spaces, clean_runs, runs, stale = {}, set(), {}, set[str]()
    owed = Pending.of(feature_set).unpurged
    for version in feature_set.versions():
        manifest = version.manifest
        spaces[manifest.mlflow.models.get("champion")] = manifest.space
        has_quotes = without_quotes(manifest).encode() != manifest.encode()
        if not has_quotes and version.number not in scrubber.traces.holders:
            clean_runs.add(manifest.mlflow.run_id)
        else:
            runs[manifest.mlflow.run_id] = manifest.mlflow.tracking_uri
        if manifest.mlflow.run_id in owed:  # the rows that told what to look for are gone
            stale |= Logged.of(manifest).models
    clean_runs -= owed.keys()

    def edit_run(run_id: str, folder: Path) -> bool:
        if run_id not in clean_runs:
            for name in ("report.html", "plots/slices.png"):
                (folder / name).unlink(missing_ok=True)
        if run_id in owed:
            for path in folder.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        with suppress(FileNotFoundError):
            result = json.loads((path := folder / "backtest.json").read_bytes())
            if (cut := list(map(without_examples, result["warnings"]))) != result["warnings"]:
                path.write_text(json.dumps(result | {"warnings": cut}, indent=2))
        scrubber.folder(folder, describe_all(folder, {}))
        return True

    def edit_model(uri: str, folder: Path) -> bool:
        """Which rows a nearest-neighbour model holds can be told only for a version's champion."""
        if uri.removeprefix("models:/") in stale:
            return False
        if not (own := folder / "artifacts" / ARTIFACT).exists():
            return True  # it is not one of ours
        with suppress(FileNotFoundError):
            is_knn = json.loads((own / "predictor/predictor.json").read_bytes())["model"] == "knn"
            if is_knn and uri not in spaces:
                return False
        loaded = LoadedVersion.from_artifact(own)
        scrubber.folder(own, describe_all(own, {}), loaded, spaces.get(uri, ""))
        return True

    runs |= owed
    kept, client = (
        edit_artifacts(home, feature_set.name, runs, edit_run, edit_model),
        open_client(home),
    )
    with changing_pending(feature_set) as pending:
        absent = (run for run in runs if not found_by(client.get_run, run))
        elsewhere = {run: runs[run] for run in absent if runs[run] != shown_uri(home)}
        pending.unpurged = runs if kept else elsewhere
    return kept + [
        f"the runs and models in {uri}; repeat this command with MLFLOW_TRACKING_URI set to that, "
        f"or if it is gone, take it out of {feature_set.storage.location(Pending.FILE)}"
        for uri in sorted(set(elsewhere.values()))
    ]
