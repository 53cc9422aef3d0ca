"""Which steps of a job are done, so that a retry or the next run goes on from there.

After each step the journal lists the job's files. Going back to that point is then only a matter
of removing what is not listed.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from latentab.feature_store.files import sync, write_whole
from latentab.pipeline.job import Job, log

_JOURNAL = "journal.json"


def begin(job: Job, fingerprint: str, circumstances: Any) -> bool:
    """Keep an earlier attempt's work if it was the same job, and say so; else clear the folder.

    Checkpoints need only the ``fingerprint`` to agree; finished steps need the rest to as well.
    """
    journal = _read(job)
    same_job = journal.get("fingerprint") == fingerprint
    if same_job and journal["circumstances"] == circumstances and _go_back(job, journal):
        if journal["done"]:
            log.info("Resuming an interrupted run after its %s step", journal["done"][-1])
            return True
    elif not same_job:
        shutil.rmtree(job.checkpoints, ignore_errors=True)
    fresh = {"fingerprint": fingerprint, "circumstances": circumstances, "done": [], "files": {}}
    _write(job, fresh)
    _go_back(job, fresh)
    return False


def once(job: Job, step: str, work: Callable[[], object]) -> None:
    journal = _read(job)
    if step in journal["done"]:
        return
    if not _go_back(job, journal):
        raise RuntimeError(f"the {step} step failed midway and cannot be repeated. Run again.")
    work()
    files = _files(job)
    for name in (name for name in files if files[name] != journal["files"].get(name)):
        sync(job.folder / name)
    _write(job, {**journal, "done": [*journal["done"], step], "files": files})


def _go_back(job: Job, journal: dict[str, Any]) -> bool:
    """False if a listed file has been changed or removed."""
    files, listed = _files(job), journal["files"]
    if any(files.get(name) != described for name, described in listed.items()):
        return False
    for path in sorted(_paths(job), reverse=True):
        if not path.is_dir():
            if path.relative_to(job.folder).as_posix() not in listed:
                path.unlink()
        elif not any(path.iterdir()):
            path.rmdir()
    return True


def _paths(job: Job) -> list[Path]:
    def counts(path: Path) -> bool:
        top = path.relative_to(job.folder).parts[0]
        return top not in (_JOURNAL, job.checkpoints.name) and not top.startswith(".")

    return list(filter(counts, job.folder.rglob("*")))


def _files(job: Job) -> dict[str, list[int]]:
    found = ((path, path.stat()) for path in _paths(job) if path.is_file())
    return {p.relative_to(job.folder).as_posix(): [s.st_size, s.st_mtime_ns] for p, s in found}


def _read(job: Job) -> dict[str, Any]:
    path = job.folder / _JOURNAL
    return json.loads(path.read_bytes()) if path.exists() else {}


def _write(job: Job, journal: dict[str, Any]) -> None:
    write_whole(job.folder / _JOURNAL, json.dumps(journal).encode())
