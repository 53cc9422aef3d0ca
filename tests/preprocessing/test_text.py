import json
import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest
import safetensors.numpy

from latentab import InputError
from latentab.base import errors
from latentab.preprocessing import sentences
from latentab.preprocessing.columns import Columns
from latentab.preprocessing.preprocessor import Preprocessor
from latentab.preprocessing.treatment import treatments
from support import SHARED, config_of, needs_shared

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
MOODS = (["awful", "broken", "useless"], ["lovely", "superb", "perfect"])


def reviews(n=200, seed=0):
    """The mood of ``note`` tells of ``y``."""
    rng = np.random.default_rng(seed)
    y, things = rng.integers(0, 2, n), ["kettle", "lamp", "Stuhl für Köln", "desk", "radio"]
    notes = [
        f"The {rng.choice(things)} was {rng.choice(MOODS[good])}, order {rng.integers(999)}"
        for good in y
    ]
    return pl.DataFrame({"x": rng.normal(size=n), "note": notes, "y": y})


def numbers(columns, *notes):
    frame = pl.DataFrame({"x": 0.0, "note": pl.Series(notes, dtype=pl.String)})
    return columns.transform(frame).numbers[:, 1:]


@pytest.mark.parametrize(
    ("values", "settings", "role"),
    [
        (reviews()["note"], {}, "text"),
        (reviews()["note"].cast(pl.Categorical), {}, "text"),
        ([f"包裹第{i}天才到达而且已经坏了" for i in range(99)], {}, "text"),
        (reviews()["note"], {"categorical": "c"}, "category"),
        (reviews()["note"], {"text__detect": False}, "category"),
        (reviews(20)["note"], {}, "category"),
        ([f"Sales and Support {i % 40}" for i in range(200)], {}, "category"),
        ([f"Sales and Support {i % 40}" for i in range(200)], {"text__columns": "c"}, "text"),
        ([f"ID-{i}" for i in range(200)], {}, "category"),
        ([f"020 7946 {i:04}" for i in range(200)], {}, "category"),
        (["2024-01-31", None, "", "2024-02-01 10:30:00"], {}, "datetime"),
        (["2024-01-31"] * 50 + ["soon"], {}, "category"),
        (["2024-01-31", "2024-02-01"], {"categorical": "c"}, "category"),
        (["a b", "a b", " "], {"text__columns": "c"}, "category"),
        (["a", "A"], {"text__columns": "c"}, "text"),
    ],
)
def test_strings_are_told_apart(values, settings, role):
    frame = pl.DataFrame({"c": values})
    columns = Columns.fit(frame, config_of(**settings))
    assert columns.columns[0].role == role
    assert len(columns.transform(frame)) == len(frame)


@needs_shared
def test_the_benchmark_tables_keep_their_categories():
    roles = set()
    for path in SHARED.glob("*.parquet"):
        if strings := [
            n for n, dtype in pl.read_parquet_schema(path).items() if dtype == pl.String
        ]:
            frame = pl.read_parquet(path, columns=strings, n_rows=3000)
            roles |= {found.role for found in treatments(frame, strings, config_of()).values()}
    assert roles == {"category"}


def test_text_dates_give_the_numbers_of_real_dates():
    real = pl.DataFrame({"day": [date(2024, 1, 31), None, date(2024, 3, 2)]})
    spelled = real.cast(pl.String)
    columns = Columns.fit(spelled, config_of())
    expected = Columns.fit(real, config_of()).transform(real).numbers
    for frame in (real, spelled):
        np.testing.assert_array_equal(columns.transform(frame).numbers, expected)
    with pytest.raises(InputError, match=r"'day' must hold dates.*'soon'.*--categorical"):
        columns.transform(pl.DataFrame({"day": ["soon"]}))


def test_the_stored_arrays_give_what_skrub_gives():
    from skrub import StringEncoder

    train, new = reviews(), ["The LAMP\twas  superb superb", "ΟΔΟΣ\x1cbroken a", "zzz"]
    columns = Columns.fit(train, config_of(text__max_terms=300, text__dimensions=8))
    terms = columns.texts[0].text.fitted.terms
    theirs = StringEncoder(8, vocabulary=terms, random_state=0).fit(train["note"].unique().sort())
    expected = theirs.transform(pl.Series("note", new)).to_numpy()
    assert len(terms) == 300
    assert numbers(columns, *new) == pytest.approx(expected, abs=1e-5)


def test_a_rows_numbers_are_its_own_and_missing_text_is_missing():
    columns, notes = Columns.fit(reviews(), config_of()), reviews(50, 1)["note"].to_list()
    together = numbers(columns, *notes, None, "", " \n")
    assert (together[:50] == np.vstack([numbers(columns, note) for note in notes])).all()
    assert np.isnan(together[50:]).all()
    assert np.isnan(numbers(columns, None)).all()
    assert columns.transform(reviews()[:0]).numbers.shape == (0, 31)
    assert columns.number_sources == [0] + [1] * 30


def test_a_long_column_is_fitted_on_a_sample(monkeypatch):
    from latentab.preprocessing.ngrams import Ngrams

    encoded, encode = [], Ngrams.encode
    monkeypatch.setattr(Ngrams, "encode", lambda s, t: encoded.append(len(t)) or encode(s, t))
    frame = pl.select(note=pl.format("late parcel {}", pl.int_range(1_000_000)))
    fitted = Preprocessor.fit(frame, config_of(encoder="recontab", text__sample_rows=500))
    assert sum(encoded) == 500
    assert np.isfinite(fitted.for_encoder(fitted.columns.transform(frame[:9])).numbers).all()


def test_it_is_stored_as_arrays_and_loaded_without_scikit_learn(tmp_path):
    fitted = Preprocessor.fit(reviews(), config_of(encoder="recontab"))
    fitted.save(tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]
    script = """
import json, pathlib, sys, polars
from latentab.preprocessing.preprocessor import Preprocessor
loaded = Preprocessor.load(pathlib.Path(sys.argv[1]))
assert not {"category_encoders", "pandas", "scipy", "sklearn"} & set(sys.modules)
typed = loaded.columns.transform(polars.DataFrame({"x": [0.0], "note": ["a lovely lamp"]}))
print(json.dumps(typed.numbers[:, 1:].tolist()))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == numbers(fitted.columns, "a lovely lamp").tolist()


def test_a_sentence_model_knows_meaning_and_is_noticed_if_it_changes(tmp_path):
    try:
        Preprocessor.fit(reviews(60), config_of(text__model=MINI_LM)).save(tmp_path)
    except InputError as error:
        if "cannot load" not in str(error):
            raise
        pytest.skip(f"the model cannot be downloaded: {error}")
    columns = Preprocessor.load(tmp_path).columns
    notes = ["The lamp was superb", "The lamp was awful", "The lamp was terrible"]
    good, bad, unseen = found = numbers(columns, *notes)
    assert np.linalg.norm(unseen - bad) < np.linalg.norm(unseen - good)

    sentences._open(MINI_LM)._network.save(str(folder := tmp_path / "a model"))
    from_folder = Columns.fit(reviews(60), config_of(text__model=str(folder)))
    assert np.vstack([numbers(from_folder, n) for n in notes]) == pytest.approx(found, abs=1e-4)

    weights = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
    changed = {name: w + 0.01 if name.endswith("bias") else w for name, w in weights.items()}
    (folder / "model.safetensors").unlink()
    safetensors.numpy.save_file(changed, folder / "model.safetensors", {"format": "pt"})
    sentences._open.cache_clear()
    with pytest.raises(InputError, match=r"column 'note'.*a model' has changed"):
        numbers(from_folder, "a lamp")


def test_a_missing_folder_or_extra_is_named(tmp_path, monkeypatch):
    config = config_of(text__model=str(tmp_path / "gone"))
    with pytest.raises(InputError, match="gone does not exist"):
        Columns.fit(reviews(), config)
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"text\.model needs .* pip install .*\[sentences\]"):
        Columns.fit(reviews(), config)
