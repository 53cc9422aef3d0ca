import threading
from datetime import UTC, date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from latentab.base.errors import InputError
from latentab.databases.base import Database
from latentab.pipeline.commands.out_file import writing_to
from latentab.readers.source import open_source

ROWS = pl.DataFrame(
    {
        'a "b"; --': ["x'); DROP TABLE t; --", None],
        "*": [0.5, None],
        "n": pl.Series([1, 2], dtype=pl.UInt32),
        "ok": [True, None],
        "kind": pl.Series(["a", "b"], dtype=pl.Categorical),
        "day": [date.max, None],
        "time": [datetime(2024, 1, 1, 9, tzinfo=UTC), None],
    }
)


@pytest.fixture
def send(home):
    def to_table(place, rows, inputs=()):
        with writing_to(place, home, inputs) as draft:
            rows.write_parquet(draft)

    return to_table


def test_writing_again_replaces_the_rows_also_if_the_columns_change(database, send):
    place = f"{database.url}#at risk; 'now'"
    for rows in (ROWS, ROWS, ROWS[:1], ROWS[:, :3].with_columns(more=1.5), ROWS[:, :3].clear()):
        send(place, rows)
        assert_frame_equal(open_source(place).read(), rows, check_dtypes=False)


def test_a_table_that_latentab_did_not_make_is_left_alone(database, send):
    place = database.add("Scores", pl.DataFrame({"a": [1]}))
    database.run('CREATE VIEW seen AS SELECT * FROM "Scores"')
    for other in (place, f"{database.url}#scores", f"{database.url}#seen"):
        with pytest.raises(InputError, match="latentab did not make this table"):
            send(other, ROWS)
    assert database.run("SELECT * FROM seen") == [(1,)]
    send(ours := f"{database.url}#ours", ROWS)
    with pytest.raises(InputError, match="is an input"):
        send(ours, ROWS, [ours])
    if database.engine != "postgresql":
        with pytest.raises(InputError, match="is the input"):
            send(database.path.with_suffix(".db"), ROWS, [ours])


def test_a_column_and_an_index_that_the_team_adds_are_kept(database, send):
    send(place := f"{database.url}#scores", rows := pl.DataFrame({"id": [1, 2], "score": 0.5}))
    database.run(
        "ALTER TABLE scores ADD COLUMN contacted INTEGER DEFAULT 0",
        "CREATE UNIQUE INDEX by_id ON scores (id)",
    )
    send(place, rows.with_columns(score=0.25))
    assert sorted(database.run("SELECT * FROM scores")) == [(1, 0.25, 0), (2, 0.25, 0)]
    with pytest.raises(InputError, match=r"(?i)unique"):
        send(place, rows[[0, 0]])


def test_a_failed_write_leaves_the_old_rows(database, send, monkeypatch):
    send(place := f"{database.url}#scores", ROWS)

    def lose_connection(self):
        if database.engine != "postgresql":
            raise OSError("disk I/O error")
        others = "pid <> pg_backend_pid() AND datname = current_database()"
        database.run(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
        self.run("COMMIT")

    monkeypatch.setattr(Database, "commit", lose_connection)
    lost = database.engine == "postgresql"
    with pytest.raises(ConnectionError if lost else InputError, match="#scores"):
        send(place, ROWS[:1, :2])
    assert open_source(place).read().shape == ROWS.shape


def test_postgres_keeps_views_and_grants_and_two_writers_do_not_double_the_rows(postgres, send):
    postgres.run('CREATE SCHEMA "Sales"')
    send(place := f"{postgres.url}#Sales.scores", ROWS)
    postgres.run(
        'CREATE VIEW seen AS SELECT n FROM "Sales".scores',
        'GRANT SELECT ON "Sales".scores TO PUBLIC',
    )
    many = pl.DataFrame({"n": range(50_000)})
    writers = [threading.Thread(target=send, args=(place, many)) for _ in range(3)]
    for action in ("start", "join"):
        for writer in writers:
            getattr(writer, action)()
    granted = "has_table_privilege('public', '\"Sales\".scores', 'SELECT')"
    assert postgres.run(f"SELECT count(*), {granted} FROM seen") == [(50_000, True)]
    send(place, ROWS[:, :1])
    assert postgres.run("SELECT count(*), count(n) FROM seen") == [(len(ROWS), 0)]
    with pytest.raises(InputError, match="other objects depend on it"):
        send(place, pl.DataFrame({"n": ["text"]}))
    with pytest.raises(InputError, match="would cut"):
        send(f"{postgres.url}#{'long' * 20}", ROWS)
    with pytest.raises(InputError, match='schema "nowhere" does not exist'):
        send(f"{postgres.url}#nowhere.scores", ROWS)
