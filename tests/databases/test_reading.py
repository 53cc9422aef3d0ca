import sqlite3
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from latentab.base.errors import InputError
from latentab.config import load_config
from latentab.databases import exports
from latentab.databases.exports import one_snapshot
from latentab.places.database import DatabasePlace, as_place, connection_url, without_passwords
from latentab.readers.source import open_source
from postgres import PASSWORD, Database

ODD = 'a "b"; DROP TABLE t; --%s ?#é'


def read(place):
    return open_source(as_place(place)).read()


def test_each_type_comes_as_it_would_from_parquet(database):
    code = str(uuid.UUID(int=7))
    database.run(
        "CREATE TABLE t (price DECIMAL(10, 2), seen TIMESTAMPTZ, code UUID, ok BOOLEAN, "
        "until DATE, stamp TIMESTAMP, n BIGINT, zip TEXT)",
        "INSERT INTO t VALUES (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL), "
        f"(2, '2024-03-31 01:30:00+02:00', '{code}', TRUE, '9999-12-31', '9999-12-31 00:00:00', "
        "9007199254740993, '007'), "
        "(19.99, '2024-01-01T00:00:00Z', NULL, FALSE, '2024-02-29', "
        "'2024-01-01T09:00:00.5', 1, '8')",
    )
    expected = pl.DataFrame(
        {
            "price": pl.Series([None, Decimal("2"), Decimal("19.99")], dtype=pl.Decimal(10, 2)),
            "seen": [
                None,
                datetime(2024, 3, 30, 23, 30, tzinfo=UTC),
                datetime(2024, 1, 1, tzinfo=UTC),
            ],
            "code": [None, code, None],
            "ok": [None, True, False],
            "until": [None, date.max, date(2024, 2, 29)],
            "stamp": [None, datetime(9999, 12, 31), datetime(2024, 1, 1, 9, 0, 0, 500_000)],
            "n": [None, 2**53 + 1, 1],
            "zip": [None, "007", "8"],
        }
    )
    if database.engine == "sqlite":
        expected = expected.cast({"price": pl.Float64})
    assert_frame_equal(read(f"{database.url}#t"), expected)
    assert read({"url": database.url, "query": "SELECT n FROM t WHERE 1 = 0 -- none"}).shape == (
        0,
        1,
    )


def test_types_of_postgres_that_its_driver_garbles(postgres):
    query = """SELECT 'infinity'::timestamp a, '-infinity'::date b, 'NaN'::numeric(4, 1) c,
        12345678901234567890::numeric d, 1 / 4.0 e, '90 min'::interval f, 1.5::money g,
        '10.0.0.1'::inet h, '{"k": 1}'::jsonb i, ARRAY[1, 2] j, 'x'::char(3) k;"""
    assert read({"url": postgres.url, "query": query}).row(0) == (
        *(datetime(9999, 12, 31), date.min, None, 12345678901234567890, 0.25, 5400, 1.5),
        *("10.0.0.1/32", '{"k": 1}', [1, 2], "x"),
    )


def test_each_undeclared_number_of_postgres_gets_its_type_from_its_own_values(postgres):
    query = (
        """SELECT 1.5::numeric AS a, 12345678901234567891::numeric AS "a.b", 2.5::numeric "*" """
    )
    assert read({"url": postgres.url, "query": query}).row(0) == (1.5, 12345678901234567891, 2.5)


def test_duckdb_keeps_every_digit_and_sqlite_an_impossible_day(tmp_path):
    (duck := Database("duckdb", tmp_path / "a.db")).run("SELECT 1")
    query = f"SELECT {2**70 + 1}::HUGEINT a, INTERVAL 90 MINUTE b"
    assert read({"url": duck.url, "query": query}).row(0) == (2**70 + 1, 5400)
    (lite := Database("sqlite", tmp_path / "b.db")).run("CREATE TABLE t AS SELECT '2024-02-30' d")
    assert read(f"{lite.url}#t").item() == "2024-02-30"


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://me@127.0.0.1/shop#orders?password=sesame", "before the #"),
        ("jdbc:postgresql://127.0.0.1/shop?password=sesame", "jdbc"),
        ("mysql://me:sesame@127.0.0.1/shop#orders", "postgresql://"),
    ],
)
def test_a_mistyped_url_does_not_show_its_password(cli, url, words):
    error = cli("inspect", url, status=2)["error"]
    assert words in error
    assert "sesame" not in error


def test_a_sqlite_column_gets_a_type_that_holds_its_last_values_too(tmp_path, monkeypatch):
    monkeypatch.setattr("latentab.databases.sqlite.BATCH_ROWS", 1)
    (database := Database("sqlite", tmp_path / "a b.db")).run(
        "CREATE TABLE t (late, real, mixed, blank INTEGER, day, ok BOOL)",
        "INSERT INTO t VALUES (NULL, 1, 1, '', '2024-01-01', 't'), "
        "('x', 2.5, 'n/a', 3, '2024-01-02 10:00', 'f')",
    )
    assert read(f"{database.url}#t").rows() == [
        (None, 1, "1", None, datetime(2024, 1, 1), True),
        ("x", 2.5, "n/a", 3, datetime(2024, 1, 2, 10), False),
    ]


def test_names_stay_names(database):
    rows = pl.DataFrame({ODD: [1], "*": [2], "select": [3], "{0}": [5]})
    database.add("t", rows[:, :1])
    for name in (ODD, "a.b", "Order Lines", "50%25"):
        assert_frame_equal(read(database.add(name, rows)), rows)
    assert_frame_equal(read(f"{database.url}#order%20lines"), rows)
    assert read({"url": f"{database.url}#{ODD}", "cursor": ODD}).height == 1
    with pytest.raises(InputError, match="Did you mean 'Order Lines'"):
        read(f"{database.url}#Order Line")
    assert len(read(f"{database.url}#t")) == 1


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM t",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
        "SELECT 1) AS a; COMMIT; DELETE FROM t; SELECT * FROM (SELECT 1",
    ],
)
def test_reading_never_writes(database, query):
    database.add("t", pl.DataFrame({"a": [1]}))
    with pytest.raises(InputError):
        read({"url": database.url, "query": query})
    assert database.run("SELECT * FROM t") == [(1,)]


def test_a_function_cannot_write_either(postgres):
    postgres.run("CREATE SEQUENCE s")
    with pytest.raises(InputError, match="read-only transaction"):
        read({"url": postgres.url, "query": "SELECT nextval('s')"})


@pytest.mark.parametrize("engine", ["postgresql", "sqlite"])
def test_all_tables_of_a_database_are_read_in_one_snapshot(engine, request, tmp_path, monkeypatch):
    """No other process can write to a DuckDB file that is being read."""
    is_file = engine == "sqlite"
    database = (
        Database(engine, tmp_path / "a.db") if is_file else request.getfixturevalue("postgres")
    )
    database.run(*["PRAGMA journal_mode = WAL"] * is_file, "SELECT 1")
    one, export = pl.DataFrame({"a": [1]}), exports._export
    places = [database.add(name, one) for name in "ab"]

    def while_rows_arrive(*arguments):
        found = export(*arguments)
        database.add("b", one)
        return found

    monkeypatch.setattr(exports, "_export", while_rows_arrive)
    with one_snapshot(places):
        assert [len(read(place)) for place in places * 2] == [1] * 4
    assert len(read(places[1])) == 3


def test_a_password_comes_from_the_environment_or_a_file_and_is_in_no_error(
    postgres, tmp_path, monkeypatch
):
    bare = postgres.add("t", pl.DataFrame({"a": [1]})).replace(f":{PASSWORD}", "")
    monkeypatch.setenv("PGPASSFILE", str(file := tmp_path / "pgpass"))
    with pytest.raises(InputError, match=r"login was refused.*PGPASSWORD"):
        read(bare)
    with monkeypatch.context() as patch:
        patch.setenv("PGPASSWORD", PASSWORD)
        assert len(read(bare)) == 1
    file.write_text(f"*:*:*:shop:{PASSWORD}\n")
    file.chmod(0o600)
    assert len(read(bare)) == 1
    for wrong in ("sec%ret", "sec@ret", "sec/ret", "sec#ret", "sec?ret", "sec ret"):
        with pytest.raises(InputError) as raised:
            read(bare.replace("shop@", f"shop:{wrong}@"))
        assert "sec" not in str(raised.value)
    (job := tmp_path / "job.yaml").write_text(f"data: {postgres.url}: [")
    with pytest.raises(InputError, match="not valid YAML") as raised:
        load_config(job)
    assert PASSWORD[-6:] not in str(raised.value)


@given(st.text(), st.text(), st.text(), st.from_regex(r"[\w@:!$*]{6,}", fullmatch=True))
def test_a_place_survives_being_written_and_loses_its_password(table, query, cursor, password):
    place = DatabasePlace("postgresql://me@127.0.0.1/shop?sslmode=disable", table, query, cursor)
    assert DatabasePlace.parse(str(place)) == place
    for url in (
        str(place).replace("me@", f"me:{password}@", 1),
        str(place).replace("?", f"?password={password}&", 1),
    ):
        assert without_passwords({"a": [f"key={url}"]}) == {"a": [f"key={place}"]}
        assert connection_url(place.database) != place.database


def test_mistakes_are_named(database, tmp_path):
    place = database.add("t", pl.DataFrame({"a": [1.5], "at": [datetime(2024, 1, 1)]}))
    for given_place, words in (
        (database.url, "name a table after a #"),
        ({"url": place, "query": "SELECT 1"}, "not both"),
        ({"url": place, "curser": "a"}, "Did you mean 'cursor'"),
        ({"url": place, "cursor": "att"}, "no column 'att'"),
        ({"url": place, "cursor": "a"}, "times or whole numbers"),
        ({"url": place, "cursor": "at", "overlap": "5"}, "a length of time"),
        ({"url": database.url, "query": "SELECT nope FROM t"}, "nope"),
        (f"sqlite:///{tmp_path}/absent.db#t", "there is no file"),
        ("sqlite://a.db#t", "four slashes"),
        ("snowflake://me@account/db/schema#t", r"\.\[snowflake\]"),
    ):
        with pytest.raises(InputError, match=words):
            read(given_place)
    assert not (tmp_path / "absent.db").exists()


def test_a_path_in_a_config_is_relative_to_it(tmp_path):
    (folder := tmp_path / "50% #1?").mkdir()
    with sqlite3.connect(folder / "shop.db") as connection:
        connection.execute("CREATE TABLE orders AS SELECT 1 AS a")
    (folder / "job.yaml").write_text(
        "data: {url: 'sqlite:///shop.db', query: SELECT a FROM main.orders}\n"
        "derive: [{kind: join, table: 'sqlite:///shop.db#orders', key: a}]\n"
    )
    config = load_config(folder / "job.yaml", {"derive.orders.covers": "all"})
    assert [len(read(place)) for place in config.places] == [1, 1]
