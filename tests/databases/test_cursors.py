"""Whatever happens to a table, reading it by its cursor gives what reading all of it would."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from latentab.databases.exports import export_of, one_snapshot
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import Input
from latentab.inputs.pinning import Since, pin, resumable
from latentab.places.database import as_place

START = datetime(2024, 1, 1)


def events(ids, changed=None):
    """One an hour, each written as it happens unless it was ``changed`` at another hour."""
    ids = np.array(ids)
    times = [START + timedelta(hours=int(n)) for n in ids]
    written = times if changed is None else START + timedelta(hours=changed)
    rows = pl.DataFrame({"id": ids, "who": ids % 7, "time": times, "amount": ids % 5})
    return rows.with_columns(written=pl.Series(written) if changed is None else written)


@pytest.fixture
def refresh(tmp_path):
    """Pins an input on top of its last pin, and returns that with the number of rows fetched."""
    state = [PinnedInputs()]

    def read(wanted):
        since = Since(state[-1])
        with one_snapshot([wanted.table], resumable([wanted], since)):
            state.append(pin([wanted], since, tmp_path / "segments", print))
            return state[-1].pins[0], len(pl.read_parquet(export_of(wanted.table).path))

    return read


@pytest.mark.parametrize("event_id", ["id", None])
def test_a_log_is_fetched_only_from_its_mark_unless_that_would_miss_something(
    database, refresh, event_id
):
    place = as_place({"url": database.add("log", events(range(200))), "cursor": "written"})
    log = Input(role="log", name="log", table=place, key=["who"], time="time", columns=["amount"])

    def n_fetched():
        pinned, count = refresh(log.model_copy(update={"event_id": event_id}))
        stored = sorted((int(who), n) for who, n in pinned.read(["key", ".amount"]).rows())
        assert stored == sorted(database.run("SELECT who, amount FROM log"))
        return count

    assert (n_fetched(), n_fetched()) == (200, 2)
    database.add("log", events(range(200, 210)))
    assert n_fetched() == 12
    # A transaction commits half an hour after it began, and brings an event from long ago.
    database.add("log", events([-5], 208.5))
    assert n_fetched() == 3
    # Within the overlap, one event is corrected and one is deleted.
    database.run("UPDATE log SET amount = 9 WHERE id = 209", "DELETE FROM log WHERE id = 208")
    assert n_fetched() == 2
    database.run("UPDATE log SET amount = 8, written = '2024-01-09 17:10:00' WHERE id = 50")
    assert n_fetched() == (3 if event_id else 210)
    database.add("log", events([-6], 100))  # later than any overlap
    assert n_fetched() == 211
    database.run("DELETE FROM log WHERE id = 60")
    assert (n_fetched(), n_fetched()) == (210, 3)
    # A wrong clock must not make the cursor skip all that follows.
    database.add("log", events([210], 10**6))
    n_fetched()
    database.add("log", events([211]))
    assert n_fetched() == 5
    database.run("UPDATE log SET amount = 7, written = '2024-01-09 19:10:00' WHERE id = 51")
    assert n_fetched() == (3 if event_id else 212)
    # The newest events are deleted, and so is one that only a reading of the whole table misses.
    database.run("DELETE FROM log WHERE id > 206 OR id = 61")
    n_fetched()


@pytest.mark.parametrize("time", ["time", None])
def test_a_side_table_keeps_the_rows_that_were_not_fetched(database, refresh, time):
    url = database.add("plans", events(range(2000)))
    place = as_place({"url": url, "cursor": "id", "overlap": 5})
    side = Input(
        role="side table", name="s", table=place, key=["id"], time=time, columns=["amount"]
    )
    refresh(side)
    database.add("plans", events(range(2000, 2010)))
    pinned, n_fetched = refresh(side)
    assert n_fetched == 16
    found = pinned.read(["key", ".amount", "gone"]).cast({"key": int}).sort("key")
    assert_frame_equal(found[:, :2], events(range(2010)).select(key="id", **{".amount": "amount"}))
    assert not found["gone"].any()
