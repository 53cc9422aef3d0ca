import io
import json
import pickle
import shutil
import subprocess
import sys
import warnings
import zipfile

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from latentab import Embedder, InputError, LeakWarning
from latentab.encoders import ENCODERS
from support import NARROW, ROOT, table

pytestmark = pytest.mark.filterwarnings("ignore::latentab.LeakWarning")

TINY = {"pretrain.epochs": 1, "cross_fit.folds": 2, "boosting.max_rounds": 3}
MEMORISING = {"pretrain.epochs": 12, "pretrain.patience": None}
SAVED, STORE = ROOT / "tests" / "saved", ROOT / "tests" / "fixtures" / "format-1"
X, Y = table(120).drop("id", "y"), table(120)["y"]
NEW = table(30, seed=1).drop("id", "y")

RULED_OUT = {
    "check_sample_weight_equivalence_on_dense_data": "a row's copies fall in several folds",
}


def tiny(encoder="auto", settings=None, **parameters):
    narrow = NARROW if settings and settings.items() >= MEMORISING.items() else {}
    return Embedder(encoder, settings=TINY | narrow | (settings or {}), **parameters)


@pytest.fixture(scope="module")
def fitted():
    """Tests must not change it."""
    return tiny().fit(X, Y)


@estimator_checks.parametrize_with_checks([tiny()], expected_failed_checks=lambda _: RULED_OUT)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
        "check_global_set_output_transform_polars",
    ],
)
def test_scikit_learns_checks_of_names_and_output(name):
    getattr(estimator_checks, name)("Embedder", tiny())


def test_the_checks_that_are_ruled_out_are_documented():
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    assert [name for name in RULED_OUT if f"`{name}`" not in page] == []


class TestLeaks:
    @pytest.mark.parametrize("refit", [True, False])
    def test_shuffled_labels_cannot_be_read_from_a_near_unique_category(self, refit):
        rng = np.random.default_rng(0)
        rows = pl.DataFrame({"user": rng.integers(0, 4000, 600).astype(str), "x": rng.random(600)})
        labels = rng.permutation(np.arange(600) % 2)
        embedder = tiny(settings=MEMORISING | {"refit": refit})

        def readable(values):
            model = LogisticRegression()
            return cross_val_score(model, values, labels, scoring="roc_auc").mean()

        out_of_fold = embedder.fit_transform(rows, labels)
        assert readable(out_of_fold) < 0.58
        assert max(abs(roc_auc_score(labels, column) - 0.5) for column in out_of_fold.T) < 0.08
        # The members did learn the labels by heart, so a leak would have shown.
        assert readable(embedder.transform(rows.with_columns(pl.col("x") + 1e-4))) > 0.8
        assert_array_equal(embedder.transform(rows), out_of_fold)

    def test_a_group_is_embedded_without_any_of_its_labels(self):
        groups = np.repeat(np.arange(150), 3)
        labels = np.random.default_rng(0).permutation(np.arange(150) % 2)[groups]
        rows, embedder = pl.DataFrame({"user": groups.astype(str)}), tiny(settings=MEMORISING)
        assert roc_auc_score(labels, embedder.fit_transform(rows, labels)[:, -1]) > 0.8
        scores = embedder.fit_transform(rows, labels, groups=groups)[:, -1]
        assert roc_auc_score(labels, scores) < 0.62

    def test_a_repeated_row_is_embedded_without_the_label_of_any_copy(self):
        rng, thrice = np.random.default_rng(0), np.arange(900) // 3
        rows, labels = rng.normal(size=(300, 8))[thrice], rng.integers(0, 2, 300)[thrice]
        embedder = tiny(settings=MEMORISING)
        with pytest.warns(UserWarning, match="600 rows repeat"):
            scores = embedder.fit_transform(rows, labels)[:, -1]
        assert roc_auc_score(labels, scores) < 0.6
        assert_array_equal(embedder.transform(rows)[:, -1], scores)
        assert roc_auc_score(labels, embedder.transform(rows + 1e-4)[:, -1]) > 0.75

    def test_no_row_is_embedded_with_a_label_that_had_not_arrived(self):
        times, labels = np.arange(len(X)), (Y == "yes").to_numpy()
        embedder = tiny(settings={"pretrain.patience": None, "label_delay": 10}, scores=False)
        before = embedder.fit_transform(X, labels, times=times)
        assert_array_equal(before, embedder.fit_transform(X, labels ^ (times > 50), times=times))
        assert not np.array_equal(
            before, embedder.fit_transform(X, labels ^ (times == 50), times=times)
        )

    def test_in_time_no_row_is_embedded_with_later_labels(self):
        times, labels = np.arange(len(X)), (Y == "yes").to_numpy()
        embedder = tiny(settings={"pretrain.patience": None}, scores=False)
        before = embedder.fit_transform(X, labels, times=times)
        after = embedder.fit_transform(X, labels ^ (times >= 60), times=times)
        assert_array_equal(before, after)  # the second of two blocks sees only the first
        after = embedder.fit_transform(X, labels ^ (times < 60), times=times)
        assert_array_equal(before[:60], after[:60])
        assert not np.allclose(before[60:], after[60:])

    def test_the_earliest_rows_have_no_score(self):
        scores = tiny().fit_transform(X, Y, times=np.arange(len(X))[::-1])[:, -1]
        assert np.isnan(scores).tolist() == [False] * 60 + [True] * 60

    def test_transform_warns_only_if_training_rows_have_no_out_of_fold_values(self, fitted):
        exposed = tiny(settings={"cross_fit.enabled": False}).fit(X, Y)
        with pytest.warns(LeakWarning, match="fit_transform") as caught:
            exposed.transform(X.reverse().to_pandas())
        assert caught[0].filename == __file__
        few_values = tiny().fit(X.select("city"), Y)
        with warnings.catch_warnings(action="error", category=LeakWarning):
            fitted.transform(NEW)
            fitted.transform(X.reverse().to_pandas())
            few_values.transform(NEW)
            tiny().fit(X).transform(X)


class TestInput:
    def test_pandas_with_any_index_and_nullable_types_equals_polars(self):
        frame = X.to_pandas().astype({"size, cm": "Int64", "member": "boolean", "city": "category"})
        frame.index = np.random.default_rng(0).integers(0, 50, len(X))
        labels = pd.Series(Y.to_list(), index=np.arange(len(X))[::-1], dtype="category")
        made = tiny().set_output(transform="pandas").fit_transform(frame, labels)
        assert made.index.equals(frame.index)
        assert_array_equal(made, tiny().fit_transform(X.lazy(), Y))

    def test_an_array_equals_a_frame_and_takes_positions(self):
        frame = X.select("x", "size, cm", "city")
        by_name = tiny(categorical=["size, cm"]).fit_transform(frame, Y)
        embedder = tiny(categorical=[1])
        assert_array_equal(embedder.fit_transform(frame.rows(), Y.to_list()), by_name)
        assert not hasattr(embedder, "feature_names_in_")
        assert not np.allclose(tiny().fit_transform(frame, Y), by_name)

    def test_pandas_own_types_are_features(self):
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(
            {
                "band": pd.cut(rng.random(40), 3),
                "code": pd.Categorical(rng.choice([10, 30], 40)),
                "month": pd.period_range("2024-01", periods=40, freq="M"),
                "rare": pd.arrays.SparseArray(rng.choice([0.0, 1.0], 40)),
            }
        )
        types = frame.dtypes.copy()
        embedder = tiny().fit(frame, pd.Series(rng.choice([1, 50, 900], 40), dtype="category"))
        roles = [column.role for column in embedder._applier.model.preprocessor.columns.columns]
        assert roles == ["category", "category", "datetime", "number"]
        assert list(embedder.get_feature_names_out()[-3:]) == ["score_1", "score_50", "score_900"]
        assert frame.dtypes.equals(types)

    def test_columns_are_matched_by_name(self, fitted):
        other = NEW.select(reversed(NEW.columns)).with_columns(extra=pl.lit([1]))
        assert_array_equal(fitted.transform(other.to_pandas()), fitted.transform(NEW))
        with pytest.raises(InputError, match="'city'"):
            fitted.transform(NEW.drop("city"))

    def test_one_row_and_no_rows(self, fitted):
        assert_allclose(fitted.transform(NEW[3]), fitted.transform(NEW)[3:4], atol=1e-5)
        assert fitted.transform(NEW.clear()).shape == (0, 9)

    def test_a_feature_may_have_any_name(self, fitted):
        names = ["y", "^s.*$", "_split", "*", "groups"]
        frame, new = (rows.to_pandas().set_axis(names, axis=1) for rows in (X, NEW))
        embedder = tiny(categorical=["_split"]).fit(frame, Y)
        assert list(embedder.feature_names_in_) == names
        assert_array_equal(embedder.transform(new), fitted.transform(NEW))

    def test_a_label_of_weight_zero_counts_as_null(self):
        weights = np.arange(len(X)) % 4
        assert_array_equal(
            tiny().fit_transform(X, Y, sample_weight=weights),
            tiny().fit_transform(
                X, Y.clone().scatter(range(0, 120, 4), None), sample_weight=weights
            ),
        )

    def test_a_column_that_cannot_be_a_feature_is_named(self):
        with pytest.warns(UserWarning, match="'tags', since its type is List"):
            tiny().fit(X.with_columns(tags=pl.lit([1])))

    @pytest.mark.parametrize(
        ("parameters", "arguments", "message"),
        [
            ({"encoder": "recontap"}, {}, "Did you mean 'recontab'"),
            ({"encoder": "entity"}, {"y": None}, "needs y"),
            ({"categorical": ["town"]}, {}, "categorical lists 'town'"),
            ({"categorical": [5]}, {}, "position 5, but X has 5 columns"),
            ({"scores": "no"}, {}, "scores must be True or False"),
            ({"settings": {"models": "xgboost"}}, {}, "no setting 'models'"),
            ({"settings": {"split.test": 0.1}}, {}, "no setting 'split.test'"),
            ({"settings": {"pretrain.epoch": 1}}, {}, "Did you mean 'epochs'"),
            ({"settings": {"ignore": ["id"]}}, {}, "ignore lists 'id'"),
            ({}, {"y": Y[:5]}, "y must hold one value for each of the 120 rows"),
            ({}, {"y": np.ones(120)}, "only one class"),
            ({}, {"y": np.r_[np.inf, np.arange(119)]}, "infinite in 1 rows"),
            ({}, {"sample_weight": -np.ones(120)}, "'sample_weight' must be 0 or more"),
            ({}, {"y": None, "sample_weight": np.ones(120)}, "needs y"),
            ({}, {"times": [None] * 120}, "'times' is missing in 120 rows"),
            ({}, {"groups": np.ones(120)}, "two groups or more"),
        ],
    )
    def test_a_mistake_is_named(self, parameters, arguments, message):
        with pytest.raises(InputError, match=message):
            tiny(**parameters).fit(X, **{"y": Y, **arguments})


class TestOutput:
    @pytest.mark.parametrize("encoder", ENCODERS)
    def test_every_encoder_fits_a_few_rows_and_pickles(self, encoder):
        embedder = tiny(encoder)
        made = embedder.fit_transform(X[:8], [0, 1] * 4)
        assert made.shape == (8, len(embedder.get_feature_names_out()))
        assert made.dtype == np.float32
        assert np.isfinite(made).all()
        copy = pickle.loads(pickle.dumps(embedder))
        assert_array_equal(copy.transform(NEW), embedder.transform(NEW))

    def test_scores_are_optional_and_leave_the_embedding_alone(self, fitted):
        embedder = tiny(scores=False).fit(X, Y)
        assert [*embedder.get_feature_names_out(), "score_yes"] == [*fitted.get_feature_names_out()]
        assert_array_equal(embedder.transform(NEW), fitted.transform(NEW)[:, :-1])

    def test_a_numeric_target_is_scored_in_its_own_units(self):
        values = table(120, task="regression")["y"]
        embedder = tiny(settings={"target_transform": "log"}).set_output(transform="polars")
        made = embedder.fit_transform(X, values)
        assert made["score_value"].is_between(values.min(), values.max()).all()

    def test_without_labels_there_are_no_folds_and_no_scores(self):
        embedder = tiny(settings={"pretrain": {"embedding_size": 2}})
        assert_array_equal(embedder.fit_transform(X), embedder.transform(X))
        assert list(embedder.get_feature_names_out()) == ["emb_000", "emb_001"]
        assert (
            embedder._applier.model.network.encoder.settings.epochs == 1
        )  # the dotted key holds too

    def test_the_seed_fixes_the_numbers(self, fitted):
        assert_array_equal(clone(fitted).fit(X, Y).transform(NEW), fitted.transform(NEW))
        other = tiny(random_state=np.random.RandomState(1)).fit(X, Y)
        assert not np.allclose(other.transform(NEW), fitted.transform(NEW))


class TestInScikitLearn:
    def test_a_search_over_a_pipeline(self):
        frame, labels = table(240).to_pandas(), table(240)["y"].to_numpy()
        columns = make_column_transformer((tiny(), ["city", "x"]), ("passthrough", ["id"]))
        pipeline = make_pipeline(columns, LogisticRegression(max_iter=1000))
        grid = {"columntransformer__embedder__scores": np.array([True, False])}
        search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc", error_score="raise")
        assert search.fit(frame, labels).best_score_ > 0.7
        assert search.best_estimator_[0].get_feature_names_out()[0] == "embedder__emb_000"

    def test_groups_are_routed(self):
        with sklearn.config_context(enable_metadata_routing=True):
            pipeline = make_pipeline(tiny().set_fit_request(groups=True), LogisticRegression())
            # Each half holds a single group, which only an Embedder that was told can object to.
            groups = {"groups": np.arange(len(X)) % 2}
            with pytest.raises(InputError, match="two groups or more"):
                cross_val_score(
                    pipeline, X, Y, cv=GroupKFold(2), params=groups, error_score="raise"
                )

    def test_it_prints_nothing_and_loads_no_server_library(self, tmp_path):
        script = f"""
import sys, numpy as np
from latentab import Embedder
sys.stderr.isatty = lambda: True
rows = np.random.default_rng(0).random((80, 3))
Embedder(settings={TINY}).fit(rows, rows[:, 0]).save("saved")
Embedder.load("saved").transform(rows + 0.01)
assert not {{"prefect", "mlflow", "great_expectations"}} & set(sys.modules)
"""
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
        assert [path.name for path in tmp_path.iterdir()] == ["saved"]


class TestSaving:
    def test_a_round_trip_keeps_values_parameters_and_output(self, tmp_path):
        embedder = tiny(categorical=["size, cm"], settings={"pretrain.layers": np.int64(1)})
        embedder.set_output(transform="polars").fit(X, Y).save(tmp_path / "new" / "shop.zip")
        loaded = Embedder.load(tmp_path / "new" / "shop.zip")
        assert_frame_equal(loaded.transform(NEW), embedder.transform(NEW), check_exact=True)
        assert loaded.get_params() == embedder.get_params()
        assert list(loaded.feature_names_in_) == X.columns
        assert_frame_equal(loaded.transform(X), embedder.fit_transform(X, Y), check_exact=True)
        with zipfile.ZipFile(tmp_path / "new" / "shop.zip") as archive:
            kinds = {name.partition(".")[2] for name in archive.namelist()}
        assert kinds == {"json", "npy", "safetensors", "txt.gz"}

    def test_free_text_is_a_feature_and_is_saved(self, tmp_path):
        words = np.random.default_rng(0).choice(
            ["late", "parcel", "kind", "staff", "lost"], (70, 6)
        )
        notes = pl.DataFrame({"note": [" ".join(row) for row in words]})
        embedder = tiny(settings={"text.columns": ["note"], "text.dimensions": 3})
        embedder.fit(notes[:60], Y[:60]).save(tmp_path / "notes.zip")
        made = Embedder.load(tmp_path / "notes.zip").transform(notes[60:])
        assert_array_equal(made, embedder.transform(notes[60:]))
        assert len(np.unique(made[:, 0])) > 5  # as unseen categories, all would be alike

    def test_joblib(self, fitted, tmp_path):
        joblib.dump(make_pipeline(fitted), tmp_path / "pipeline.joblib")
        loaded = joblib.load(tmp_path / "pipeline.joblib")
        assert_array_equal(loaded.transform(NEW), fitted.transform(NEW))

    def test_format_1_gives_the_numbers_that_it_gave(self):
        """Never regenerate this fixture: add another."""
        rows = pl.read_parquet(SAVED / "embedder-1.parquet")
        loaded = Embedder.load(SAVED / "embedder-1.zip")
        expected = rows.select("^(emb|score)_.*$")
        assert_frame_equal(loaded.transform(rows), expected, abs_tol=1e-4)
        assert clone(loaded).fit_transform(X, Y).columns == expected.columns

    def test_format_2_replays_its_history(self):
        rows = pl.read_parquet(SAVED / "embedder-2.parquet")
        made = Embedder.load(SAVED / "embedder-2.zip").transform(rows)
        assert_frame_equal(made, rows.select("^(emb|score)_.*$"), abs_tol=1e-4)

    def test_a_file_with_the_encoder_of_format_3_gives_the_numbers_that_it_gave(self):
        rows = pl.read_parquet(STORE.with_name("home-3") / "amounts-embed.parquet")
        made = Embedder.load(SAVED / "embedder-3.zip").transform(rows)
        assert made == pytest.approx(rows.select("^emb_.*$").to_numpy(), abs=1e-4)

    def test_format_4_has_its_inputs(self):
        rows = pl.read_parquet(STORE.with_name("home-4") / "embed.parquet")
        made = Embedder.load(SAVED / "embedder-4.zip").transform(rows[:, :6])
        assert made == pytest.approx(rows.select("^(emb|score)_.*$").to_numpy(), abs=1e-4)

    def test_a_file_that_cannot_be_opened_is_explained(self, tmp_path):
        with zipfile.ZipFile(newer := io.BytesIO(), "w") as archive:
            archive.writestr("embedder.json", json.dumps({"format_version": 99}))
        cut_short = (SAVED / "embedder-1.zip").read_bytes()[:1000]
        for content, message in ((newer.getvalue(), "Upgrade latentab"), (cut_short, "damaged")):
            (tmp_path / "saved").write_bytes(content)
            with pytest.raises(InputError, match=message):
                Embedder.load(tmp_path / "saved")
        with pytest.raises(InputError, match="No such file"):
            Embedder.load(tmp_path / "absent")

    @pytest.mark.parametrize("name", ["auto", "entity"])  # the second has derived columns
    def test_a_versions_encoder_gives_what_embed_gives(self, home, name):
        shutil.copytree(STORE / "store", home / "store", symlinks=True)
        embedder = Embedder.from_store(name, home=home).set_output(transform="polars")
        made = embedder.transform(pl.read_parquet(STORE / "rows.parquet"))
        expected = pl.read_parquet(STORE / f"{name}-embed.parquet").select("^(emb|score)_.*$")
        assert_frame_equal(made, expected, abs_tol=1e-4)
        embedder.save(home / "auto.zip")
        assert Embedder.load(home / "auto.zip").get_params() == embedder.get_params()
