"""What a pinned log holds after each kind of delivery."""

import os
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import buckets
from deliveries import KINDS, World, events, since_day
from latentab import InputError
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import VersionFolder
from latentab.inputs import segments
from latentab.inputs.collection import NO_INPUTS, PinnedInputs
from latentab.inputs.description import Input
from latentab.inputs.pinning import Since, pin
from latentab.places.bucket import Bucket
from support import START

LOG = events(800, 0, 100)
WEEK = events(56, 100, 107, seed=1, start_id=1000)
LATE = events(1, 10, 20, seed=2, start_id=2000)
TIME, AMOUNT = pl.col("time"), pl.col("amount")


class Store:
    """Pins one input again and again, and saves and loads it each time as a version would."""

    def __init__(self, folder, **described):
        self.folder, self.inputs, self.n_pins, self.warnings = folder, NO_INPUTS, 0, []
        self.described = {"role": "log", "name": "lines", "time": "time", "columns": ["amount"]}
        self.described |= {"key": ["customer"], "row_keys": ["customer"], **described}
        self.deleted = Deleted()

    def send(self, frame, name="lines.parquet", **settings):
        path = self.folder / name
        frame.write_csv(path) if name.endswith(".csv") else frame.write_parquet(path)
        return self.read(path, **settings)

    def read(self, place, afresh=False, **settings):
        self.n_pins += 1
        wanted, before = Input(**self.described | settings, table=str(place)), self.inputs
        since = Since(before, deleted=self.deleted)
        made = pin(
            [wanted], since, self.folder / f"scratch{self.n_pins}", self.warnings.append, afresh
        )
        (record,) = made.records(before)
        made.save(version := VersionFolder(self.folder / f"v{self.n_pins}"))
        self.inputs = PinnedInputs.load(version)
        return record.changed_keys

    @property
    def pinned(self):
        return self.inputs.pins[0]

    def holds(self, *frames):
        at, rows = TIME.cast(pl.Datetime("us")).cast(pl.Float64), pl.concat(frames)
        wanted = rows.select(key=pl.col("customer").cast(pl.String), at=at, amount=AMOUNT)
        found = self.pinned.read(["key", "at", ".amount"]).rename({".amount": "amount"})
        assert_frame_equal(found, wanted, check_row_order=False, check_dtypes=False)
        assert (self.pinned.extent.first, self.pinned.extent.last) == (
            wanted["at"].min(),
            wanted["at"].max(),
        )


@pytest.fixture
def store(tmp_path):
    (made := Store(tmp_path)).send(LOG)
    return made


def changed(frame, *positions):
    return frame.with_columns(amount=AMOUNT + 1000 * pl.int_range(pl.len()).is_in(positions))


def without(frame, *positions):
    return frame.filter(~pl.int_range(pl.len()).is_in(positions))


@settings(max_examples=15)
@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from(KINDS), min_size=1, max_size=6),
    st.booleans(),
    st.booleans(),
)
def test_any_sequence_of_deliveries_leaves_the_true_events(seed, kinds, has_ids, in_parts):
    world, size = World(seed), 400 if in_parts else segments.PART_ROWS
    with TemporaryDirectory() as folder, patch.object(segments, "PART_ROWS", size):
        store = Store(Path(folder), event_id="event" if has_ids else None)
        store.send(world.last)
        for kind in kinds:
            store.send(world.deliver(kind).sample(fraction=1, shuffle=True, seed=seed))
            store.holds(world.true)


@pytest.mark.parametrize(
    ("sent", "expected", "n_keys"),
    [
        (LOG.reverse(), [LOG], 0),
        (LOG.clear(), [LOG], 0),
        (changed(LOG, 0, 400, 799), [changed(LOG, 0, 400, 799)], 3),
        (without(LOG, 400), [without(LOG, 400)], 1),
        (without(LOG, *range(1, 9)), [without(LOG, *range(1, 9))], None),
        (without(LOG, *range(300, 500)), [without(LOG, *range(300, 500))], None),
        (LOG[:-3], [LOG[:-3]], None),
        (pl.concat([LOG[:-3], WEEK]), [LOG[:-3], WEEK], None),
        (pl.concat([LOG, LOG[5]]), [LOG, LOG[5]], 1),
        (LOG[500:], [LOG], 0),
        (LOG[200:300], [LOG], 0),
        (pl.concat([LATE, WEEK]), [LOG, LATE, WEEK], None),
        (pl.concat([LOG[100], WEEK]), [LOG, WEEK], None),
        (pl.concat([LOG[100], LOG[-1], WEEK]), [LOG, WEEK], None),
        (pl.concat([LOG[496], LOG[500:], WEEK]), [LOG, WEEK], None),
        (pl.concat([LATE, without(LOG, 600)[500:]]), [without(LOG, 600), LATE], 2),
        (pl.concat([LOG[200:300], WEEK]), [LOG, WEEK], None),
    ],
    ids=[
        *("reordered", "empty", "corrected", "removed", "removed near the start", "a hole"),
        *("the last removed", "the last replaced", "a true repeat", "trimmed", "an old period"),
        *("a week and a late event", "a week and an old event", "an overlap of one"),
        *("trimmed raggedly", "trimmed, removed and late", "an old period and a week"),
    ],
)
def test_a_source_is_the_authority_for_the_period_that_it_covers(store, sent, expected, n_keys):
    n_changed = store.send(sent)
    store.holds(*expected)
    assert n_keys in (None, n_changed)


def test_an_older_export_under_another_name_removes_no_later_event(store):
    store.send(WEEK, "week.parquet")
    store.send(LOG)
    store.holds(LOG, WEEK)


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (LOG.with_columns(TIME + timedelta(hours=1)), "hardly any of the"),
        (LOG.with_columns(pl.col("customer") + 100), "hardly any of the"),
        (LOG.gather_every(3), "lacks 5"),
        (pl.concat([LOG[50:100], LOG[-100:]]), "some periods, but not those between"),
        (pl.concat([changed(LOG, 100)[100], WEEK]), "other values than the store for 1 events"),
    ],
)
def test_a_delivery_that_may_add_or_replace_is_refused_with_the_setting(store, sent, cause):
    with pytest.raises(InputError, match=rf"lines.parquet .*{cause}.*derive\.lines\.covers"):
        store.send(sent)
    store.holds(LOG)
    store.send(sent, covers="all")
    store.holds(sent)


def test_covers_says_what_a_source_replaces(store):
    other = changed(LOG, 100)[100]
    store.send(pl.concat([other, LOG[7], WEEK]), covers="new")
    store.holds(LOG, other, WEEK)
    store.send(LOG[[300, 500]], covers="period")
    store.holds(LOG[:301], LOG[500:], other, WEEK)


def test_a_log_of_dates_may_be_cut_within_a_day(tmp_path):
    log, week = (frame.with_columns(TIME.dt.date()) for frame in (LOG, WEEK))
    (store := Store(tmp_path)).send(log[:-2])
    with pytest.raises(InputError, match="other values than the store"):  # a second purchase?
        store.send(pl.concat([log[-2:], week[:20]]))
    store.send(pl.concat([log[-2:], week[:20]]), covers="new")
    store.send(pl.concat([changed(log, 600)[403:], week]))
    store.holds(changed(log, 600), week)


def test_with_an_id_a_later_delivery_replaces_an_event_wherever_it_was(tmp_path):
    (store := Store(tmp_path, event_id="event")).send(pl.concat([changed(LOG, 5), LOG[5]]))
    store.holds(LOG)
    moved = LOG[[0, 100]].with_columns(pl.col("customer") + 1, TIME + timedelta(3), AMOUNT + 1)
    store.send(pl.concat([moved, WEEK]))
    store.holds(without(LOG, 0, 100), moved, WEEK)
    shifted = pl.concat([LOG, WEEK]).with_columns(TIME + timedelta(hours=1))
    store.send(shifted)
    store.holds(shifted)


def test_an_id_can_be_named_later(store):
    store.send(pl.concat([changed(LOG, 700)[600:], LOG[5], WEEK]), event_id="event")
    store.holds(changed(LOG, 700), WEEK)


def test_a_type_that_differs_between_deliveries_changes_no_event(store):
    as_integers = pl.concat([LOG, WEEK]).cast({"amount": pl.Int32, "customer": pl.String})
    assert store.send(as_integers, "lines.csv") == WEEK["customer"].n_unique()
    store.send(blank := LATE.with_columns(amount=pl.lit(None, pl.String)))
    store.holds(LOG, WEEK, blank.cast(LOG.schema))
    assert store.pinned.types == {".amount": pl.Float64}


def test_a_run_keeps_earlier_events_only_from_a_source_that_carries_on(store):
    store.send(pl.concat([LOG[500:], WEEK]), afresh=True)
    store.holds(LOG, WEEK)
    assert "derive.lines.covers=all" in store.warnings.pop()
    store.send(other := events(700, 1, 90, seed=5), afresh=True)
    store.holds(other)
    store.send(other[:300], afresh=True)
    store.holds(other[:300])
    assert not store.warnings


def test_many_deliveries_leave_few_segments_and_corrections_do_not_pile_up(store):
    days = [events(5, 100 + n, 101 + n, seed=n) for n in range(40)]
    for day in days:
        store.send(day)
    assert len(store.pinned.segments) < 12
    store.send(doubled := pl.concat([LOG, *days]).with_columns(AMOUNT * 2))
    store.holds(doubled)
    assert (len(store.pinned.segments), store.pinned.removed) == (1, [])


def test_deleted_entities_stay_out_until_they_are_let_back_in(store, tmp_path):
    store.deleted = Deleted().adding(three := pl.Series("customer", [3]), LOG["customer"])
    store.inputs = store.inputs.without(store.deleted, tmp_path / "kept")
    store.send(pl.concat([LOG, WEEK]))
    assert "3" not in store.pinned.known_keys
    store.deleted = store.deleted.undoing(three)
    assert store.read(tmp_path / "lines.parquet") == 1
    store.holds(LOG, WEEK)


class TestAFolder:
    @pytest.fixture
    def folder(self, tmp_path):
        (folder := tmp_path / "lines").mkdir()
        for number in range(8):
            LOG[100 * number : 100 * (number + 1)].write_parquet(folder / f"{number}.parquet")
        return folder

    @pytest.fixture
    def store(self, tmp_path, folder):
        (made := Store(tmp_path)).read(folder)
        return made

    @staticmethod
    def spoil(folder, *numbers):
        """Make files unreadable in such a way that only reading them would show it."""
        for path in (folder / f"{number}.parquet" for number in numbers):
            status = path.stat()
            path.write_bytes(b"x" * status.st_size)
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def test_files_that_have_not_changed_are_not_read_again(self, store, folder):
        self.spoil(folder, 0, 1, 2, 4, 5, 6, 7)
        pl.concat([LATE, WEEK]).write_parquet(folder / "8.parquet")
        store.read(folder)
        store.holds(LOG, LATE, WEEK)
        self.spoil(folder, 8)
        (now := without(changed(LOG, 350), 300))[300:399].write_parquet(folder / "3.parquet")
        assert store.read(folder) == 2
        store.holds(now, LATE, WEEK)

    def test_an_expired_file_keeps_its_events_and_a_withdrawn_one_does_not(self, store, folder):
        pl.concat([LATE, WEEK]).write_parquet(folder / "8.parquet")
        for number in (0, 1):
            (folder / f"{number}.parquet").unlink()
            store.read(folder)
            store.holds(LOG, LATE, WEEK)
        for number, left in ((4, [LATE, WEEK]), (8, [])):
            (folder / f"{number}.parquet").unlink()
            store.read(folder)
            store.holds(LOG[:400], LOG[500:], *left)

    def test_a_newest_file_that_gives_way_to_the_next_needs_the_setting(self, store, folder):
        (folder / "7.parquet").unlink()
        WEEK.write_parquet(folder / "8.parquet")
        with pytest.raises(InputError, match=r"no longer the one before.*derive\.lines\.covers"):
            store.read(folder)
        store.read(folder, covers="new")
        store.holds(LOG, WEEK)

    def test_events_may_move_between_files(self, store, folder):
        for path in list(folder.iterdir()):
            path.unlink()
        for number in range(3):
            LOG.gather_every(3, number).write_parquet(folder / f"shard-{number}.parquet")
        assert store.read(folder) == 0
        WEEK.write_parquet(folder / "week.parquet")
        store.read(folder)
        without(LOG.gather_every(3), 100).write_parquet(folder / "shard-0.parquet")
        store.read(folder)
        store.holds(without(LOG, 300), WEEK)

    def test_from_a_bucket_only_new_objects_are_fetched(self, tmp_path, folder, bucket, fail):
        for path in folder.iterdir():
            buckets.put(f"{bucket}/lines/{path.name}", path.read_bytes())
        (store := Store(tmp_path)).read(f"{bucket}/lines")
        WEEK.write_parquet(path := tmp_path / "week.parquet")
        buckets.put(f"{bucket}/lines/8.parquet", path.read_bytes())
        downloads = fail(Bucket, "download")
        store.read(f"{bucket}/lines")
        store.read(f"{bucket}/lines")
        store.holds(LOG, WEEK)
        assert len(downloads) == 1


class TestASideTableWithATime:
    @pytest.fixture
    def store(self, tmp_path):
        (made := Store(tmp_path, role="side table")).send(LOG)
        return made

    def test_it_keeps_what_its_source_has_dropped_and_takes_corrections(self, store):
        now = without(changed(LOG, 5, 700), 600)
        store.send(pl.concat([now[5], now[500:], WEEK]))
        store.holds(now, WEEK)

    def test_a_table_of_each_keys_last_change_builds_up_the_earlier_ones(self, tmp_path):
        state = LOG.unique("customer", keep="first").sort("time")
        (store := Store(tmp_path, role="side table")).send(state)
        newer = state[10].with_columns(time=START + timedelta(50), amount=0.0)
        store.send(pl.concat([without(state, 10), newer]))
        store.holds(state, newer)

    def test_two_rows_for_one_key_and_time_are_refused(self, store):
        with pytest.raises(InputError, match=r"2 rows differ but share their 'customer' \+ 'time'"):
            store.send(pl.concat([since_day(LOG, 50), changed(LOG, 799)[799]]))
