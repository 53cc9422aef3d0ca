"""A Delta table over the current version's Parquet files, for readers that have no latentab.

It follows ``current.json``, and the store itself never reads it.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from latentab.feature_store.copies import Stored
from latentab.places.bucket import Bucket

DELTA = "delta"
# Delta's VACUUM removes files that its log does not name, except in folders that start with "_".
ROWS, CONVERTED, _LOG = (f"{DELTA}/{name}" for name in ("_rows", "_converted", "_delta_log"))


def converted_key(key: str) -> str:
    """Where a file is kept a second time, if it has a column that Delta cannot read as it is."""
    return CONVERTED + key.removeprefix(ROWS)


def write_delta_log(
    bucket: Bucket, parts: Sequence[Stored], fetch: Callable[[Stored], Path]
) -> None:
    """Make the table hold exactly these files, in one commit. ``fetch`` gives a local copy."""
    import polars as pl
    from deltalake import DeltaTable, Schema, TableFeatures
    from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

    from latentab.feature_store.delta_types import delta_schema, for_delta, statistics
    from latentab.feature_store.scanning import scan

    url, now, first = bucket.location(DELTA), int(time.time() * 1000), scan([fetch(parts[-1])])
    types = for_delta(first).collect_schema()
    converts, described = types != first.collect_schema(), json.dumps(delta_schema(types))
    wanted = {(converted_key(p.key) if converts else p.key)[len(DELTA) + 1 :]: p for p in parts}

    def added(name: str, is_new: bool) -> Any:
        rows, size = for_delta(scan([fetch(wanted[name])])), wanted[name].bytes
        if converts:
            with TemporaryDirectory(prefix="latentab-") as scratch:
                rows.sink_parquet(path := Path(scratch, "rows.parquet"))
                bucket.put(f"{DELTA}/{name}", path)
                size = path.stat().st_size
        return AddAction(name, size, {}, now, is_new, statistics(rows))

    with _explaining(url):
        schema, options = Schema.from_json(described), bucket.delta_options()
        if not DeltaTable.is_deltatable(url, options):
            actions = [added(name, True) for name in wanted]
            create_table_with_add_actions(url, schema, actions, storage_options=options)
            return
        table = DeltaTable(url, storage_options=options)
        files = pl.DataFrame(table.get_add_actions()).select("path", "num_records")
        present = dict(files.iter_rows())
        if '"timestamp_ntz"' in described and '"timestamp_ntz"' not in table.schema().to_json():
            table.alter.add_feature(TableFeatures.TimestampWithoutTimezone, True)
        # Format 3 gave its files no statistics, and left some columns out.
        actions = [added(n, n not in present) for n in wanted if present.get(n) is None]
        if present.keys().isdisjoint(wanted):
            table.create_write_transaction(actions, "overwrite", schema)
            return
        known = {field.name for field in table.schema().fields}
        if lacking := [field for field in schema.fields if field.name not in known]:
            table.alter.add_columns(lacking)
        if actions := [RemoveAction(n, True, now) for n in present if n not in wanted] + actions:
            table.create_write_transaction(actions, "append", table.schema())


def forget_delta_history(bucket: Bucket) -> None:
    """Keep only the table's present state, since earlier statistics quote earlier rows."""
    from deltalake import DeltaTable

    if not (keys := bucket.listing(_LOG)):
        return
    with _explaining(url := bucket.location(DELTA)):
        (table := DeltaTable(url, storage_options=bucket.delta_options())).create_checkpoint()
    numbered = ((key, Path(key).name.partition(".")[0]) for key in keys)
    bucket.delete([key for key, n in numbered if n.isdecimal() and int(n) < table.version()])


@contextmanager
def _explaining(url: str) -> Iterator[None]:
    import polars as pl
    from deltalake.exceptions import DeltaError

    try:
        yield
    except (DeltaError, OSError, ValueError, pl.exceptions.PolarsError) as error:
        # A server's answer follows the "<", and may quote a key.
        cause = "".join(str(error).partition("<")[0].strip().splitlines()[:1])
        raise ConnectionError(f"cannot write to {url} ({cause}).") from None
