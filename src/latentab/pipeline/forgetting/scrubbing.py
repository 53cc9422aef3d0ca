"""Rewriting the files of a version, or of an MLflow run or model, without the deleted entities."""

import json
import shutil
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import without_examples
from latentab.explanation.record import Explanation
from latentab.feature_store.files import share, share_folder
from latentab.feature_store.layout import Version, VersionFolder
from latentab.feature_store.manifest import Manifest
from latentab.feature_store.scanning import scan
from latentab.feature_store.storage import Records
from latentab.inputs import segments
from latentab.inputs.collection import recounted
from latentab.inputs.pinned import PinnedInput
from latentab.inputs.segments import Segment
from latentab.learned.training_folds import FOLDS_FILE, TrainingFolds
from latentab.models.neighbours import Neighbours
from latentab.pipeline.forgetting.traces import Traces, deleted_rows
from latentab.pipeline.state.scratch import unique_name
from latentab.pipeline.stored.absent import remember_absent
from latentab.preprocessing.preprocessor import Preprocessor

Rewrite = Callable[[Path, Path], bool]
"""Writes a new file or folder in place of an old one, or returns False if the old one is clean."""
_SAME_ROW = 1e-4


class Scrubber:
    """A file that several versions share is rewritten once, and stays shared."""

    def __init__(self, traces: Traces, scratch: Path, messages: bool) -> None:
        """With ``messages``, stored warnings lose their examples too."""
        self.traces, self._scratch, self.messages = traces, scratch, messages
        self._done: dict[object, Path | None] = {}

    def version(self, version: Version, staged: VersionFolder) -> bool:
        """Fill ``staged`` with all of the version but its manifest, and say if anything changed."""
        manifest, source = version.manifest, version.path
        for name in manifest.files:
            staged.file(name).parent.mkdir(parents=True, exist_ok=True)
            if not (source / name).exists():
                raise version.damage(name, "is missing")
            share(source / name, staged.file(name))
        version.check("derived", "inputs/inputs.json")
        loaded = LoadedVersion.of(staged)
        changed = self.folder(staged.path, manifest.files, loaded, manifest.space, version.check)
        parts = (*staged.parts, *staged.superseded_parts) if changed else ()
        empty = [part for part in parts if not scan([part]).select(pl.len()).collect().item()]
        for part in empty[1:] if set(staged.parts) <= set(empty) else empty:
            part.unlink()
        if changed:
            remember_absent(staged, self.traces.rows.get(manifest.space, []))
        return changed

    def folder(
        self,
        root: Path,
        files: Records,
        loaded: LoadedVersion | None = None,
        space: str = "",
        check: Callable[[str], None] = lambda name: None,
    ) -> bool:
        """Replace the files under ``root`` that need it. ``loaded`` reads the model among them."""
        changed = False
        for name, rewrite in dict(
            self._plan(files, loaded, self.traces.rows.get(space, []))
        ).items():
            own = {n.removeprefix(name): f.sha256 for n, f in files.items() if n.startswith(name)}
            if (key := (Path(name).suffix, *own.items())) not in self._done:
                check(name)  # or a damaged file would get a fresh checksum
                new = self._scratch / f"{unique_name()}{Path(name).suffix}"
                self._done[key] = new if rewrite(root / name, new) else None
            if (done := self._done[key]) is not None:
                shutil.rmtree(root / name) if done.is_dir() else (root / name).unlink()
                (share_folder if done.is_dir() else share)(done, root / name)
                changed = True
        return changed

    def suite(self, old: Path, new: Path) -> bool:
        suite, changed = json.loads(old.read_bytes()), False
        for found in (each["kwargs"] for each in suite["expectations"]):
            if allowed := found.get("value_set"):
                theirs = self.traces.among(
                    found.get("column", ""), pl.Series(allowed, strict=False)
                )
                found["value_set"] = [
                    v for v, gone in zip(allowed, theirs, strict=True) if not gone
                ]
                changed |= theirs.any()
        if changed:
            from latentab.validation.suite import write_suite

            write_suite(new, suite["name"], suite["expectations"])
        return changed

    def _plan(
        self, files: Records, loaded: LoadedVersion | None, rows: list[pl.DataFrame]
    ) -> Iterator[tuple[str, Rewrite]]:
        """The first three need the categories' names, so they come before the preprocessing."""
        rewrites: dict[str, Rewrite] = {
            "*model.gz": partial(_neighbours, loaded, rows),
            "training_rows.npy": partial(_training_hashes, rows),
            f"*{FOLDS_FILE}": partial(_training_folds, rows),
            "data/*": self._rows,
            "superseded/*": self._rows,
            "lookups/*": self._lookup,
            "*preparation.json": self._categories,
            "validation/suite.json": self.suite,
            "explanation.json": self._explanation,
        }
        if self.messages:
            rewrites |= {"validation/result.json": _findings, "manifest.json": _manifest}
        for pattern, rewrite in rewrites.items():
            yield from ((name, rewrite) for name in files if fnmatchcase(name, pattern))
        for pinned in loaded.inputs if loaded else ():
            yield from ((s.file, partial(self._segment, pinned, s)) for s in pinned.all_segments)
        yield from ((name, recounted) for name in files if name == "inputs/inputs.json")

    def _segment(self, pinned: PinnedInput, segment: Segment, old: Path, new: Path) -> bool:
        """The file keeps its layout, which a logged model's own code may depend on."""
        if (theirs := pinned.of_deleted(segment, self.traces.deleted)).any():
            segments.write(scan([old]).collect().filter(~theirs), new)
        return theirs.any()

    def _rows(self, old: Path, new: Path) -> bool:
        if (theirs := deleted_rows(old, self.traces.deleted)).any():
            scan([old]).collect().filter(~theirs).write_parquet(new)
        return theirs.any()

    def _lookup(self, old: Path, new: Path) -> bool:
        table = scan([old]).collect()
        if (theirs := self.traces.among(table.columns[0], table.to_series())).any():
            details = pl.read_parquet_metadata(old.read_bytes())["latentab"]
            table.filter(~theirs).write_parquet(new, metadata={"latentab": details})
        return theirs.any()

    def _categories(self, old: Path, new: Path) -> bool:
        """A category keeps its place under another name, so every other row's values stay."""
        stored, changed = json.loads(old.read_bytes()), False
        for column in stored["columns"]["columns"]:
            levels = pl.Series(column["levels"], dtype=pl.String)
            for position in self.traces.among(column["name"], levels).arg_true():
                column["levels"][position], changed = f"(deleted {position})", True
        new.write_text(json.dumps(stored))
        return changed

    def _explanation(self, old: Path, new: Path) -> bool:
        before = Explanation.load(old)
        assert before is not None
        among = self.traces.among
        kept = [s for s in before.slices if not among(s.column, pl.Series([s.value])).any()]
        before.replace(slices=kept).save(new)
        return len(kept) < len(before.slices)


def without_quotes(manifest: Manifest) -> Manifest:
    """Return a manifest whose warnings quote no values."""
    changes: dict[str, Any] = {"warnings": list(map(without_examples, manifest.warnings))}
    for key, field in (("validation", "findings"), ("data", "notes")):
        if messages := getattr(record := getattr(manifest, key), field):
            changes[key] = record.replace(**{field: list(map(without_examples, messages))})
    return manifest.replace(**changes)


def _manifest(old: Path, new: Path) -> bool:
    before = Manifest.parse(old.read_bytes(), old)
    new.write_bytes(after := without_quotes(before).encode())
    return after != before.encode()


def _findings(old: Path, new: Path) -> bool:
    result = json.loads(old.read_bytes())
    cut = [{**found, "message": without_examples(found["message"])} for found in result["findings"]]
    new.write_text(json.dumps({**result, "findings": cut}, indent=1))
    return cut != result["findings"]


def _neighbours(
    loaded: LoadedVersion | None, rows: list[pl.DataFrame], old: Path, new: Path
) -> bool:
    """A nearest-neighbour model is its training rows. With no keys, they go by their values."""
    champion = loaded.champion if loaded and rows else None
    if not (loaded and champion and isinstance(champion.model, Neighbours)):
        return False
    model, arrays = loaded.model, champion.model.arrays

    def values(frame: pl.DataFrame) -> np.ndarray:
        return champion.candidate.matrix(model.features_in(frame, frame)).values

    theirs = KDTree(np.nan_to_num(np.vstack(list(map(values, rows))), nan=-1e30))
    ours = np.nan_to_num(arrays["rows"], nan=-1e30)
    kept = np.isinf(theirs.query(ours, p=np.inf, distance_upper_bound=_SAME_ROW)[0])
    Neighbours(**arrays | {n: arrays[n][kept] for n in ("rows", "labels", "weights")}).save(new)
    return not kept.all()


def _training_hashes(rows: list[pl.DataFrame], old: Path, new: Path) -> bool:
    columns = Preprocessor.load(VersionFolder(old.parent).encoder).columns
    hashes, theirs = np.load(old), [columns.hashes(frame) for frame in rows]
    np.save(new, kept := hashes[~np.isin(hashes, np.concatenate([hashes[:0], *theirs]))])
    return len(kept) < len(hashes)


def _training_folds(rows: list[pl.DataFrame], old: Path, new: Path) -> bool:
    columns, before = Preprocessor.load(old.parent).columns, TrainingFolds.load(old.parent)
    after = before
    for frame in rows:
        after = after.without(columns.hashes(frame), frame[before.key] if before.key else None)
    after.write(new)
    return len(after.hashes) < len(before.hashes)
