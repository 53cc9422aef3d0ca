import json

import polars as pl
import pytest

from latentab import InputError
from latentab.readers.source import open_source
from latentab.validation.checking import check
from latentab.validation.engine import Engine, gx
from latentab.validation.suite import infer_suite, read_suite, role_expectations, write_suite
from support import config_of, table

CONFIG = config_of(id="id")


@pytest.fixture
def suite(write, monkeypatch):
    monkeypatch.setattr("latentab.readers.source._CELLS_PER_BATCH", 1)  # two batches
    return infer_suite(open_source(write(table())), CONFIG) + role_expectations(
        CONFIG, training=True
    )


def changed(column, rows, value):
    frame = table()
    return frame.with_columns(frame[column].cast(pl.Series([value]).dtype).scatter(rows, value))


def test_a_table_passes_its_own_suite_in_any_compatible_types(suite, write):
    frame = table().with_columns(
        pl.col("size, cm").cast(pl.Float32), pl.col("city").cast(pl.Categorical)
    )
    assert check(open_source(write(frame.select(reversed(frame.columns)))), suite) == []


@pytest.mark.parametrize(
    ("frame", "critical", "words"),
    [
        (table().rename({"city": "City"}), True, "column 'city' is missing. Did you mean 'City'?"),
        (
            changed("x", [1, 399], "n/a"),
            True,
            "'x' should hold number values, but has type String; "
            "2 of 400 values are not, such as 'n/a'",
        ),
        (
            changed("id", [399], 0),
            True,
            "'id' must be a unique key, but has duplicates in 2 of 400 rows, such as 0",
        ),
        (table()[:0], True, "the table has 0 rows"),
        (changed("x", [1, 399], 99.0), False, "in 2 of 400 rows, such as 99.0"),
        (
            changed("city", [1, 399], "Rome"),
            False,
            "'city' has a new category in 2 of 400 rows, such as 'Rome'",
        ),
        (table().with_columns(x=None), False, "'x' is null in 400 of 400 rows"),
        (table().with_columns(more=1), False, "has new columns 'more'"),
    ],
)
def test_a_broken_schema_is_critical_and_drift_only_warns(suite, write, frame, critical, words):
    findings = check(open_source(write(frame)), suite)
    assert any(words in finding.message and finding.critical == critical for finding in findings), (
        findings
    )
    assert any(finding.critical for finding in findings) == critical


def test_mostly_is_judged_over_the_table_not_a_batch(suite, write):
    frame = table()
    frame = frame.with_columns(frame["x"].scatter(range(370, 400), None))  # 21% of the last batch
    assert check(open_source(write(frame)), suite) == []


def test_the_file_is_a_suite_that_great_expectations_loads_and_users_can_extend(
    suite, write, tmp_path
):
    path = tmp_path / "suite.json"
    write_suite(path, "shop", suite)
    stored = json.loads(path.read_text(encoding="utf-8"))
    assert len(gx.ExpectationSuite(**stored).expectations) == len(suite)
    stored["expectations"] += [
        {"type": "expect_column_mean_to_be_between", "kwargs": {"column": "x", "min_value": 5}},
        {
            "type": "expect_column_values_to_match_regex",
            "kwargs": {"column": "city", "regex": "o|i|u|ö"},
        },
    ]
    path.write_text(json.dumps(stored))
    [finding] = check(open_source(write(table())), read_suite(path))
    assert (finding.expectation, finding.critical) == ("expect_column_mean_to_be_between", True)


@pytest.mark.parametrize(
    "text",
    [
        '{"expectations": [',
        '{"expectations": [{"type": "expect_miracles", "kwargs": {}}]}',
        '{"expectations": [{"type": "expect_column_values_to_be_between", "kwargs": {}}]}',
    ],
)
def test_a_broken_suite_is_bad_input(write, tmp_path, text):
    (tmp_path / "suite.json").write_text(text)
    with pytest.raises(InputError, match=r"suite\.json"):
        check(open_source(write(table())), read_suite(tmp_path / "suite.json"))


def test_a_column_of_nulls_is_held_to_no_type(write):
    first = open_source(write(table().with_columns(note=pl.lit(None, pl.Int32))))
    suite = infer_suite(first, CONFIG)
    assert check(open_source(write(table().with_columns(note=pl.lit("late")))), suite) == []


def test_keys_and_distinct_values_are_checked_without_holding_a_column(write, monkeypatch):
    monkeypatch.setattr("latentab.readers.source._CELLS_PER_BATCH", 1)
    monkeypatch.setattr("latentab.validation.summaries._MAX_SUSPECTS", 10)
    cells, run = [], Engine.run
    monkeypatch.setattr(
        Engine, "run", lambda *given: cells.append(given[1].estimated_size()) or run(*given)
    )
    frame = pl.DataFrame({"y": range(600)}).with_columns(
        id=pl.col("y").cast(pl.String).str.zfill(100), day=1, many=pl.format("v{}", "y")
    )
    config = config_of(id="id", time="day")
    suite = infer_suite(open_source(write(frame)), config) + role_expectations(config, True)
    assert "v599" not in json.dumps(suite)
    [finding] = check(open_source(write(pl.concat([frame, frame[:100]]))), suite)
    assert "'id' + 'day' must be a unique key" in finding.message
    assert "in 200 of 700 rows" in finding.message
    assert max(cells) < 0.6 * frame.estimated_size()


def test_names_that_differ_by_case_or_quotes_are_different_columns(write):
    names = ["x", "X", '"x"', "[x]", "`x`", "'x'", "*", " x", "{x}", "$x", "ß", "SS"]
    frame = pl.DataFrame({name: [10 * i, 10 * i + 1] for i, name in enumerate(names)})
    suite = infer_suite(open_source(write(frame)), CONFIG)
    assert check(open_source(write(frame)), suite) == []
    shifted = pl.DataFrame([values + 5 for values in frame])
    assert [found.columns[0] for found in check(open_source(write(shifted)), suite)] == names
