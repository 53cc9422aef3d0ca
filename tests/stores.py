"""Feature sets made by hand, for tests of the store that need no encoder."""

from datetime import UTC, datetime

import polars as pl

from latentab.config import load_config
from latentab.feature_store import publishing
from latentab.feature_store.layout import FeatureSet, VersionFolder
from latentab.feature_store.staging import scratch_folder

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


def publish_rows(home, rows, superseded=None, latest_label=None, settings=(), **options):
    """A version of the feature set ``t``, in two parts."""
    source = [name for name in rows.columns if name != "_written_at"]
    if "_written_at" not in rows:
        rows = rows.with_columns(_written_at=LONG_AGO)
    details = {
        "config": load_config({"data": "t", **dict(settings)}).model_dump(mode="json"),
        "schema": {name: str(dtype) for name, dtype in rows.schema.items()},
        "columns": {"source": source},
        "encoder": {"latest_label_time": latest_label},
    }
    with scratch_folder(home) as folder:
        staged = VersionFolder(folder / "version")
        staged.data.mkdir(parents=True)
        for position, part in enumerate((rows[: len(rows) // 2], rows[len(rows) // 2 :])):
            part.write_parquet(staged.data / f"{folder.name}-{position}.parquet")
        if superseded is not None:
            staged.superseded.mkdir()
            superseded.write_parquet(staged.superseded / "old.parquet")
        return publishing.publish(FeatureSet.named(home, "t"), staged, details, **options)


def publish(home, value, **options):
    return publish_rows(home, pl.DataFrame({"value": [value, value]}), **options)


def current(home):
    return pl.read_parquet(home / "store" / "t" / "current" / "*.parquet")["value"].to_list()
