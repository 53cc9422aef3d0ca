"""Files other than plain CSV and plain Parquet."""

import gzip
import json
import zipfile
from datetime import date

import openpyxl
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from pyarrow import feather, parquet

from latentab import InputError
from latentab.data.identity import row_hashes
from latentab.pipeline.commands.out_file import writing_to
from latentab.readers.source import open_source
from support import SHARED, needs_shared, table

ROWS = table(30).with_columns(tiny=pl.col("x") * 1e-12, code=pl.lit("007"))


def to_excel(frame, path):
    book = openpyxl.Workbook()
    for row in (["Customers"], [], frame.columns, *frame.iter_rows()):
        book.active.append(row)
    book.create_sheet("Notes")
    book.save(path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        (
            "t.csv.gz",
            lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode())),
        ),
        ("t.jsonl", pl.DataFrame.write_ndjson),
        ("t.feather", pl.DataFrame.write_ipc),
        ("t.xlsx", to_excel),
    ],
)
def test_other_formats_read_as_parquet_does(tmp_path, name, write):
    write(ROWS, path := tmp_path / name)
    assert_frame_equal((source := open_source(path)).read(), ROWS, abs_tol=0, rel_tol=1e-14)
    assert any("not 'Notes'" in note for note in source.notes) == name.endswith("xlsx")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=f"{name}: "):
        open_source(path).read()


def test_a_workbook_keeps_its_codes_and_tells_of_formulas_without_values(tmp_path):
    (book := openpyxl.Workbook()).active.sheet_state = "hidden"
    sheet = book.create_sheet("Rows")
    for row in (["code", "zip", "twice"], ["250.0", 2134, "=B2*2"], ["250.00", 12345, 7]):
        sheet.append(row)
    sheet["B2"].number_format, book.active = "00000", 1
    book.save(tmp_path / "t.xlsx")
    source = open_source(tmp_path / "t.xlsx")
    assert source.read().rows() == [("250.0", "02134", None), ("250.00", "12345", 7)]
    assert [note[:30] for note in source.notes] == ["1 formulas have no saved value"]


def test_json_lines_as_python_writes_them(tmp_path):
    lines = '{"x": NaN, "t": "NaN", "m": {}}\n{"x": 0.5, "t": "a", "m": {}}\n'
    (tmp_path / "t.jsonl").write_text(lines, "utf-8-sig")
    source = open_source(tmp_path / "t.jsonl")
    assert source.read().rows() == [(None, "NaN"), (0.5, "a")]
    assert source.notes == ["column 'm' is left out, for its type."]


def test_feather_with_categories_and_a_type_that_parquet_lacks(tmp_path):
    cities = pl.DataFrame({"a": ["x", None], "b": ["y", "x"]}).cast(
        {"a": pl.Categorical, "b": pl.Enum(["x", "y"])}
    )
    cities.write_ipc(path := tmp_path / "t.feather")
    assert open_source(path).read().rows() == cities.rows()
    feather.write_feather(pa.table({"x": [1], "gap": [pa.MonthDayNano([1, 2, 3])]}), path)
    assert open_source(path).notes == ["column 'gap' is left out, for its type."]


def test_a_csv_of_many_batches_gets_the_types_that_fit_all_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("latentab.readers.csv_file._CELLS_PER_BATCH", 1)
    lines = [
        "n,x,code,day",
        *(f"{i},{i},{i},01/02/2024" for i in range(1, 3000)),
        "3000,0.5,007,13/02/2024",
    ]
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    source = open_source(path)
    assert len(source.parquet.files) > 1
    assert list(source.schema.values()) == [pl.Int64, pl.Float64, pl.String, pl.Date]
    assert source.read()["n"].to_list() == [*range(1, 3001)]
    assert source.read()["day"].dt.month().unique().to_list() == [2]


def test_every_file_of_a_folder_is_read_or_named(tmp_path):
    (folder := tmp_path / "t" / "_temporary").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (folder.parent / "linked").symlink_to(tmp_path / "elsewhere")
    for name in ("a.parquet", "b.PARQUET", "c.parq", "linked/d.parquet", "_temporary/e.parquet"):
        table(2).write_parquet(folder.parent / name)
    for name in ("f.csv", "_SUCCESS", ".a.parquet.crc"):
        (folder.parent / name).touch()
    source = open_source(folder.parent)
    assert source.n_rows == 8
    assert source.notes == ["2 files in the folder are skipped: '_temporary/e.parquet', 'f.csv'."]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["007", "010"], ["007", "010"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["10", "7"], [10, 7]),
        (["1.5", "2"], [1.5, 2]),
    ],
)
def test_codes_in_folder_names_keep_their_spelling(tmp_path, names, expected):
    for name in names:
        (tmp_path / f"zip={name}").mkdir()
        table(1).write_parquet(tmp_path / f"zip={name}" / "part.parquet")
    assert open_source(tmp_path).read()["zip"].to_list() == expected


@needs_shared
def test_apaches_odd_files_give_the_rows_that_pyarrow_reads():
    files = list((SHARED / "parquet-testing").glob("*.parquet"))
    assert len(files) >= 5
    for path in files:
        theirs, ours = parquet.read_table(path), open_source(path).read()
        assert (ours.columns, len(row_hashes(ours))) == (theirs.column_names, len(theirs))
        assert ours.to_series().to_list() == theirs[0].to_pylist()


def test_an_encoding_that_polars_lacks_is_read_through_pyarrow(tmp_path):
    theirs = pa.table({"b": pa.array([b"abcde", None], pa.binary(5)), "x": [1, 2]})
    options = {"use_dictionary": False, "column_encoding": {"b": "BYTE_STREAM_SPLIT"}}
    parquet.write_table(theirs, tmp_path / "t.parquet", **options)
    assert open_source(tmp_path / "t.parquet").read().rows() == [(b"abcde", 1), (None, 2)]


@pytest.mark.parametrize("suffix", ["jsonl", "csv.gz", "feather", "txt", "xlsx", "html"])
def test_an_output_is_never_parquet_under_another_formats_name(tmp_path, suffix):
    with (
        pytest.raises(InputError, match="must name a Parquet or CSV file"),
        writing_to(tmp_path / f"a.{suffix}", tmp_path / "home", []),
    ):
        pass


def test_a_csv_output_has_no_formula(tmp_path):
    texts = ["=1+1", "+cmd", "-2", "@SUM(A1)", " =x", "\tx", "a=b", None]
    with writing_to(out := tmp_path / "scores.CSV", tmp_path / "home", []) as draft:
        pl.DataFrame({"=name": texts, "n": -1.5}).write_parquet(draft)
    found = pl.read_csv(out, infer_schema=False)
    assert found.columns == ["'=name", "n"]
    assert found["'=name"].to_list() == [
        "'=1+1",
        "'+cmd",
        "-2",
        "'@SUM(A1)",
        "' =x",
        "'\tx",
        *texts[6:],
    ]
    assert {*found["n"]} == {"-1.5"}


def zipped(path, **members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


PLAIN = ROWS["id", "x", "city"]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.json", PLAIN.write_json),
        ("t.json", PLAIN.write_ndjson),
        (
            "t.json",
            lambda path: path.write_text(json.dumps({"n": 30, "rows": PLAIN.to_dicts()}, indent=1)),
        ),
        ("t.json", lambda path: PLAIN.to_pandas().to_json(path, double_precision=15)),
        (
            "t.json",
            lambda path: PLAIN.to_pandas().to_json(path, orient="split", double_precision=15),
        ),
        (
            "t.zip",
            lambda path: zipped(
                path, **{"../a/t.csv": PLAIN.write_csv(), "README.txt": "x", "__MACOSX/t.csv": "y"}
            ),
        ),
        ("t.zip", lambda path: zipped(path, **{"t.jsonl": PLAIN.write_ndjson()})),
    ],
)
def test_json_documents_and_zip_files(tmp_path, name, write):
    write(tmp_path / name)
    assert_frame_equal(open_source(tmp_path / name).read(), PLAIN)


def test_a_file_with_two_tables_is_refused(tmp_path):
    zipped(tmp_path / "t.zip", **{"a.csv": "x\n1\n", "b.csv": "x\n2\n"})
    with pytest.raises(InputError, match=r"t\.zip: .*one table.*'a\.csv', 'b\.csv'"):
        open_source(tmp_path / "t.zip")
    (tmp_path / "t.json").write_text('{"a": [{"x": 1}], "b": [{"x": 2}]}')
    with pytest.raises(InputError, match=r"t\.json: .*it holds no one table"):
        open_source(tmp_path / "t.json")


def test_a_folder_of_csv_files_gets_types_that_fit_them_all(tmp_path):
    texts = ["code,day\n12,01/02/2024\n", "DAY;CODE\n13/02/2024;007\n", "code,day\n"]
    for number, text in enumerate(texts):
        (folder := tmp_path / f"part={number}").mkdir()
        (folder / f"{number}.csv").write_text(text)
    (tmp_path / "README.txt").write_text("Exports")
    source = open_source(tmp_path)
    assert source.read().rows() == [("12", date(2024, 2, 1), 0), ("007", date(2024, 2, 13), 1)]
    assert source.notes == ["1 files in the folder are skipped: 'README.txt'."]
    (folder / "2.csv").write_text("code,day\n1,2,3\n4\n")
    with pytest.raises(InputError, match=r"2\.csv: line 2 has 3 cells"):
        open_source(tmp_path)
