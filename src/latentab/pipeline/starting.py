"""The start of a run: copy its input, and find out whether the work has been done before."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from latentab import __version__
from latentab.data.target import Target
from latentab.derived import declared_steps
from latentab.derived.join import Join
from latentab.feature_store.files import describe
from latentab.pipeline import journal
from latentab.pipeline.history import with_stored_rows
from latentab.pipeline.intake import check_request, copy_input, open_input
from latentab.pipeline.job import Job, log
from latentab.readers.source import Source, find_files, fingerprint_of, open_source


def start(job: Job, with_history: bool = False) -> Target | None:
    """``with_history`` puts the current version's rows before the input's."""
    arrival = job.folder / ".arrival"
    shutil.rmtree(arrival, ignore_errors=True)
    arrival.mkdir()
    current = job.feature_set.current()
    merged = with_history and current is not None and not job.config.groups.collapse
    source = with_stored_rows(job, open_input(job.config), arrival) if merged else None
    source, target = check_request(job.config, job.home, source)
    data = copy_input(job, source, copy := arrival / "input.parquet")
    origin = {
        "fingerprint": _fingerprint(job, open_source(copy)),
        "parent": current if merged else None,
        "suite": suite_digest(job.feature_set.suite),
    }

    def keep() -> None:
        copy.rename(job.snapshot)
        job.write("data", data)
        job.write("origin", origin)

    journal.begin(job, str(origin["fingerprint"]), [current, origin["suite"]])
    journal.once(job, "start", keep)
    shutil.rmtree(arrival)
    return target


def unchanged_version(job: Job) -> int | None:
    """The last run's version, if it had this data, these settings and this suite.

    If that version was rolled back or held, it stays so. If gc has removed it, an update of it
    stands for it.
    """
    feature_set = job.feature_set
    if job.config.force or not (numbers := feature_set.numbers()):
        return None
    manifests = [feature_set.folder(number).manifest() for number in numbers]
    last = max(manifests, key=lambda m: (m.get("trained_as", m["version"]), -m["version"]))
    wanted = job.read("origin")["fingerprint"], suite_digest(feature_set.suite)
    if (last.get("fingerprint"), last.get("suite_digest")) != wanted:
        return None
    log.info("The data and settings are those of version %d; --force runs anyway", last["version"])
    return last["version"]


def suite_digest(path: Path) -> str | None:
    return describe(path)["sha256"] if path.exists() else None


def _fingerprint(job: Job, rows: Source) -> str:
    """Of all that decides the result. Where the files are is no part of it."""
    config = job.config
    elsewhere = {"data", "dask", "force", "derive", "warm_start"}
    settings = config.model_dump(mode="json", exclude=elsewhere)
    parts: list[Any] = [__version__, settings, rows.content_digest()]
    for step in declared_steps(config):
        parts.append(step.model_dump(mode="json", exclude={"table"}))
        if isinstance(step, Join):
            parts.append(fingerprint_of(find_files(step.table)))
    if config.warm_start:
        from latentab.pipeline.warm_sources import open_sources

        for source in open_sources(config, job.home):
            parts += [
                source.spaces,
                fingerprint_of(find_files(source.label)) if not source.model else source.label,
            ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
