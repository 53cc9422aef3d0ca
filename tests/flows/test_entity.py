"""The entity encoder's lookups, neighbours and warm starts, through the command line."""

import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest

from latentab import FeatureStore
from latentab.cli.main import main
from support import QUICK_FLAGS

ENTITY = [
    "--target",
    "y",
    "--id",
    "id",
    "--categorical",
    "code",
    "--encoder",
    "entity",
    "--models",
    "linear",
]


def sales(seed=0, n=1200, codes=range(11)):
    """Codes with the same remainder by 3 sell alike."""
    rng = np.random.default_rng(seed)
    code = rng.choice(codes, n)
    return pl.DataFrame(
        {
            "id": np.arange(n) + 10_000 * seed,
            "code": pl.Series(code).scatter(np.arange(0, n, 40), None),
            "../kind": rng.choice(["a", "b", "c"], n),
            "y": 3.0 * (code % 3) + rng.normal(size=n) / 2,
        }
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory, prefect_server):
    home = tmp_path_factory.mktemp("entity")
    sales().write_parquet(home / "early.parquet")
    flags = [*QUICK_FLAGS, *ENTITY, "--set", "pretrain.epochs=20"]
    assert main(["run", str(home / "early.parquet"), "--home", str(home), *flags]) == 0
    return home


@pytest.fixture
def early(trained, home, cli):
    shutil.copytree(trained / "store", home / "store", symlinks=True)
    return cli("show", "early")


def test_a_lookup_joins_to_give_what_embed_gives(early, cli, home, write, tmp_path):
    lookups = early["manifest"]["lookups"]
    assert {name: (found["file"], len(found["columns"])) for name, found in lookups.items()} == {
        "code": ("lookups/code.parquet", 6),
        "../kind": ("lookups/kind.parquet", 2),
    }
    assert lookups["code"]["label_exposed"]
    assert not early["label_exposed"]
    columns, lookup = lookups["code"]["columns"], pd.read_parquet(early["lookups"]["code"])
    held_out = FeatureStore(home).read("early").filter(_split="test").collect()
    joined = held_out.select("code").to_pandas().merge(lookup, how="left", on="code")
    assert joined[columns].to_numpy() == pytest.approx(held_out[columns].to_numpy(), abs=1e-6)
    cli(
        "embed", "early", write(sales()[0].with_columns(code=77)), "--out", tmp_path / "out.parquet"
    )
    assert pl.read_parquet(tmp_path / "out.parquet")[columns].row(0) == pytest.approx(
        lookups["code"]["unknown"], abs=1e-6
    )
    cli("update", "early", write(sales(1)))
    assert pd.read_parquet(cli("show", "early@2")["lookups"]["code"]).equals(lookup)


def test_neighbours_are_the_categories_that_behave_alike(early, cli, published):
    found = cli("neighbours", "early", "code", 1, "--top", 3)["neighbours"]
    assert {each["value"] for each in found} == {"4", "7", "10"}
    assert "Did you mean 'code'" in cli("neighbours", "early", "cod", 1, status=2)["error"]
    assert "no value '99'" in cli("neighbours", "early", "code", 99, status=2)["error"]
    assert (
        "--encoder entity"
        in cli("neighbours", "shop", "city", "Oslo", home=published, status=2)["error"]
    )


def test_a_warm_start_matches_by_value_and_needs_fewer_epochs(early, cli, write):
    later = write(sales(1, 300, codes=range(2, 15)), "later")
    brief = [
        "run",
        later,
        *ENTITY,
        "--set",
        "pretrain.epochs=1",
        "--set",
        "pretrain.learning_rate=1e-5",
    ]
    cold, warm = (
        cli(*brief, "--set", "pretrain.sizes.code=6"),
        cli(*brief, "--warm-start", "early@1"),
    )
    record = cli("show", "later")["manifest"]["encoder"]["warm_start"]
    assert record["columns"]["code"] == {"source": "early@1", "known": 9, "new": 4}
    assert (record["layers"], warm["label_exposed"]) == (True, False)
    losses = [
        cli("show", f"later@{r['version']}")["manifest"]["encoder"]["validation_loss"]
        for r in (cold, warm)
    ]
    assert losses[1] < 0.7 * losses[0]

    result = cli(*brief, "--warm-start", early["lookups"]["code"])
    assert not result["label_exposed"]
    before, after = (
        pl.read_parquet(r["lookups"]["code"]).drop_nulls().sort("code") for r in (early, result)
    )
    assert after[:9].to_numpy() == pytest.approx(before[2:].to_numpy(), abs=1e-3)
    assert after[9:, 1:].to_numpy() == pytest.approx(
        np.tile(early["manifest"]["lookups"]["code"]["unknown"], (4, 1)), abs=1e-3
    )


def test_a_source_that_saw_these_rows_makes_the_result_label_exposed(early, cli, write, home):
    # Through a lookup of a version that only started from the one that saw them.
    middle = cli("run", write(sales(1, 300), "middle"), *ENTITY, "--warm-start", "early")
    again = cli(
        "run",
        write(sales(), "again"),
        *ENTITY,
        "--seed",
        3,
        "--warm-start",
        middle["lookups"]["code"],
        "--require-lift",
    )
    record = cli("show", "again@1")["manifest"]["encoder"]["warm_start"]
    seen = FeatureStore(home).read("early").filter(pl.col("_split") != "test").select("id")
    counts = dict(
        FeatureStore(home)
        .read("again", 1)
        .join(seen, on="id")
        .collect()["_split"]
        .value_counts()
        .rows()
    )
    assert (record["held_out_rows_seen"], record["fold_rows_seen"]) == (
        counts["validation"] + counts["test"],
        counts["train"],
    )
    assert (again["label_exposed"], again["current"]) == (True, False)
    assert "label-exposed" in again["stderr"]


def test_a_strangers_lookup_is_exposed_unless_declared_label_free(cli, write, tmp_path):
    (tmp_path / "own.csv").write_text("code,a,b\n1,0.5,1\n2,-1,0\n")
    command = ["run", write(sales(n=200)), *ENTITY, "--warm-start", tmp_path / "own.csv"]
    assert cli(*command)["label_exposed"]
    assert not cli(*command, "--set", "warm_start_is_label_free=true")["label_exposed"]
    assert (
        "have size 2, but pretrain.sizes.code is 5"
        in cli(*command, "--set", "pretrain.sizes.code=5", status=2)["error"]
    )
    for text, cause in (
        ("shop,a\n1,2\n", "vectors for 'shop'"),
        ("code,a\n1,2\n1,3\n", "repeats 1"),
        ("code,a\n1,\n2,1\n", "'a' has missing"),
    ):
        (tmp_path / "own.csv").write_text(text)
        assert cause in cli(*command, status=2)["error"]


def test_the_default_encoders_vectors_can_start_it_too(cli, home, write, published):
    shutil.copytree(published / "store", home / "store", symlinks=True)
    rows = sales(1, 200).with_columns(city=pl.col("../kind").replace({"a": "Oslo", "b": "Lima"}))
    cli("run", write(rows, "later"), *ENTITY, "--warm-start", "shop")
    manifest = cli("show", "later")["manifest"]
    assert manifest["encoder"]["warm_start"]["columns"] == {
        "city": {"source": "shop@1", "known": 2, "new": 1}
    }
    assert len(manifest["lookups"]["city"]["columns"]) == 8


def test_rows_are_recognised_without_a_key_and_in_other_types(early, cli, write):
    rows = sales().with_columns(pl.col("id").cast(pl.String), -pl.col("y"))
    flags = ["--target", "y", "--categorical", "code", "--encoder", "entity", "--models", "linear"]
    cli("run", write(rows), *flags, "--warm-start", "early")
    record = cli("show", "shop")["manifest"]["encoder"]["warm_start"]
    assert record["held_out_rows_seen"] + record["fold_rows_seen"] == 960


def test_a_warm_start_from_the_future_is_exposed(cli, write):
    cli("run", write(sales(1, 200).with_columns(t=pl.col("id")), "later"), *ENTITY, "--time", "t")
    result = cli(
        "run",
        write(sales(0, 200).with_columns(t=pl.col("id"))),
        *ENTITY,
        "--time",
        "t",
        "--warm-start",
        "later",
    )
    assert result["label_exposed"]
    assert cli("show", "shop")["manifest"]["encoder"]["latest_label_time"] == 10_159
