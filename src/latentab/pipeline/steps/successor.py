"""What an update, a catch-up and a deletion share: a new version with an earlier one's encoder."""

import filecmp
from pathlib import Path
from typing import Any

from latentab import __version__
from latentab.feature_store.files import files_in, share, share_folder
from latentab.feature_store.layout import Version, VersionFolder
from latentab.feature_store.manifest import Description, Manifest, TrackingRecord
from latentab.feature_store.scanning import scan
from latentab.tracking.runs import log_update


def successor_of(manifest: Manifest, made_by: str) -> Description:
    """Return a description that keeps what training found, and nothing of the last batch."""
    return manifest.description().replace(
        made_by=made_by,
        latentab_version=__version__,
        parent_version=manifest.version,
        trained_as=manifest.encoder_version,
        monitor=[],
        performance=None,
        promotion=None,
        warnings=[],
    )


def share_fitted(source: VersionFolder, staged: VersionFolder) -> None:
    """Link the files that training made."""
    for path in (source.encoder, source.champion, source.lookups):
        share_folder(path, staged.file(path.name))
    records = source.training_hashes, source.learned_keys, source.absent_folds
    for path in (*records, source.profile, source.explanation):
        if path.exists():
            share(path, staged.file(path.name))


def counted(manifest: Manifest, staged: VersionFolder) -> dict[str, Any]:
    """Return the description's ``n_rows`` and ``split`` for the staged rows."""
    counts = dict(scan(staged.parts).group_by("_split").len().collect().iter_rows())
    rows = {name: counts.get(name, 0) for name in {**manifest.split.rows, **counts}}
    return {"n_rows": sum(counts.values()), "split": manifest.split.replace(rows=rows)}


def track_successor(
    home: Path, description: Description, staged: VersionFolder, base: Version
) -> TrackingRecord:
    """Log the version. Its models are logged again only if they differ from those of ``base``."""
    folders = ("derived", "encoder", "champion")
    is_same = all(_have_same_files(staged.file(name), base.file(name)) for name in folders)
    return log_update(home, description, base.manifest.mlflow, None if is_same else staged)


def _have_same_files(first: Path, second: Path) -> bool:
    own, others = files_in(first), files_in(second)
    return own.keys() == others.keys() and all(
        path.samefile(others[name]) or filecmp.cmp(path, others[name], shallow=False)
        for name, path in own.items()
    )
