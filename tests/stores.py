"""Feature sets made by hand, for tests of the store that need no encoder."""

import os
from datetime import UTC, datetime

import polars as pl

from latentab.config import load_config
from latentab.feature_store import publishing
from latentab.feature_store.files import share_folder
from latentab.feature_store.layout import FeatureSet, VersionFolder
from latentab.feature_store.manifest import Manifest
from latentab.feature_store.stores import Store
from latentab.pipeline.state.scratch import scratch_folder
from support import ROOT

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_FILE = ROOT / "tests" / "fixtures" / "format-1" / "store" / "auto" / "v0001" / "manifest.json"
TEMPLATE = Manifest.parse(_FILE.read_bytes(), _FILE)


def publish_rows(
    home, rows, superseded=None, latest_label=None, settings=(), trained_as=None, **options
):
    """A version of the feature set ``t``, in two parts. Unless ``trained_as`` is given, a run."""
    source = [name for name in rows.columns if name != "_written_at"]
    if "_written_at" not in rows:
        rows = rows.with_columns(_written_at=LONG_AGO)
    description = TEMPLATE.description().replace(
        name="t",
        trained_as=trained_as,
        promotion={"promoted": options.get("promote", True), "reason": ""},
        config=load_config({"data": "t", **dict(settings)}).model_dump(mode="json"),
        types={name: str(dtype) for name, dtype in rows.schema.items()},
        columns={"source": source, "derived": [], "embedding": [], "scores": []},
        encoder=TEMPLATE.encoder.replace(latest_label_time=latest_label),
    )
    with scratch_folder(home) as folder:
        staged = VersionFolder(folder / "version")
        staged.data.mkdir(parents=True)
        for position, part in enumerate((rows[: len(rows) // 2], rows[len(rows) // 2 :])):
            part.write_parquet(staged.data / f"{folder.name}-{position}.parquet")
        if superseded is not None:
            staged.superseded.mkdir()
            superseded.write_parquet(staged.superseded / "old.parquet")
        return publishing.publish(
            FeatureSet.named(home, "t"), staged, description, TEMPLATE.mlflow, **options
        )


def publish(home, value, **options):
    return publish_rows(home, pl.DataFrame({"value": [value, value]}), **options)


def current(home):
    return read_plainly(home, "t")["value"].to_list()


def read_plainly(home, name):
    """Read the current rows as an analyst with no latentab does."""
    if url := os.environ.get("LATENTAB_STORE"):
        return pl.read_parquet(pl.read_ndjson(f"{url}/{name}/current.json")["files"][0].to_list())
    return pl.read_parquet(home / "store" / name / "current" / "*.parquet")


def copy_first_version(source, home, name="shop"):
    """Put the first version of another home's feature set into this home's store."""
    version = FeatureSet.named(Store(str(source / "store")), name).version(1)
    with scratch_folder(home) as folder:
        share_folder(version.path, (staged := VersionFolder(folder / "version")).path)
        staged.file("manifest.json").unlink()
        manifest = version.manifest
        publishing.publish(
            FeatureSet.named(home, name), staged, manifest.description(), manifest.mlflow
        )
