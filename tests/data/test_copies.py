import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, UNASSIGNED, split_rows
from latentab.data.split_warnings import split_warnings
from latentab.data.target import Target
from latentab.evaluation.cross_validation import fold_splits, wants_cross_validation
from latentab.learned.folds import plan_folds
from latentab.preprocessing.repeats import mark_copies
from support import config_of, rows_of, table


def repeated(frame, times=3):
    """``origin`` is the row that was copied, and ``id`` is new in every row."""
    origin = np.random.default_rng(0).permutation(times * len(frame)) // times
    return frame[origin].with_columns(origin=origin, id=np.arange(len(origin)))


def categories(n_rows, *n_levels):
    rng = np.random.default_rng(0)
    columns = {f"c{i}": rng.integers(0, n, n_rows).astype(str) for i, n in enumerate(n_levels)}
    return pl.DataFrame(columns).with_columns(y=rng.random(n_rows) < 0.4)


def repeats_of(frame, **settings):
    config = config_of(ignore="id,origin", **settings)
    return mark_copies(Rows.of(frame, config, Target.infer(frame["y"])), config)[1]


def n_torn(origins, parts):
    return len(set(zip(origins, parts, strict=True))) - len(set(origins))


@given(st.integers(0, 99), st.integers(2, 5), st.sampled_from(["binary", "regression"]))
def test_copies_share_a_side_of_every_split_and_fold(seed, times, task):
    frame = repeated(table(150, seed, task), times)
    config = config_of(id="id", ignore="origin", seed=seed, split__max_train_rows=41 * times)
    rows = rows_of(frame, config)
    split = split_rows(rows, config)
    assert (split == TRAIN).sum() == 41 * times
    assert (split == TEST).mean() == pytest.approx(0.2, abs=0.03)
    cross_validated = [each for each, _ in fold_splits(rows, config)]
    for parts in (split, plan_folds(rows, config).folds, *cross_validated):
        assert not n_torn(frame["origin"], parts)


@pytest.mark.parametrize(
    ("frame", "n_copies"),
    [
        (repeated(table(300)), 600),
        (repeated(table(300), 30), 8700),
        (repeated(table(300).select("x", "y")), 600),
        (repeated(table(300)).with_columns(y=np.arange(900) % 2), 600),
        (
            repeated(
                categories(500, 10, 10, 10, 10).unique(pl.selectors.string(), maintain_order=True)
            ),
            None,
        ),
        (pl.concat([table(300), table(300).head(1)]), 1),
    ],
    ids=["3 times", "30 times", "one number", "other labels", "categories", "one copy"],
)
def test_copies_are_counted(frame, n_copies):
    repeats = repeats_of(frame)
    assert repeats.n_copies == (n_copies or 2 * len(frame) // 3)
    assert repeats.warning().startswith(f"{repeats.n_copies:,} row")


@pytest.mark.parametrize(
    "frame",
    [
        categories(2000, 3, 4),
        categories(2000, 3, 4).with_columns(y=pl.col("c0") == "1"),
        categories(1500, 300),
        categories(2000, 30, 30),
        categories(2000, 4, 4, 4, 4, 4, 4),
        categories(600, 40, 3).with_columns(region=pl.col("c0").str.head(1)),
        categories(5000, 50, 3).with_columns(name="c0", price=pl.col("c0").cast(int) + 0.99),
    ],
    ids=["few", "sure labels", "one column", "pairs", "sparse", "nested", "products"],
)
def test_rows_that_repeat_by_nature_are_split_as_any_others(frame):
    repeats, config = repeats_of(frame), config_of()
    assert (repeats.copies, repeats.warning()) == (None, None)
    assert repeats.n_by_chance == len(frame) - frame.drop("y").n_unique() > 0
    plain = Rows.of(frame, config, Target.infer(frame["y"]))
    assert (split_rows(rows_of(frame, config), config) == split_rows(plain, config)).all()


def test_a_very_common_row_is_no_copy_though_others_are():
    blank = table(400).with_columns(pl.all().exclude("y").first())
    frame = pl.concat([repeated(table(200, seed=1)).drop("origin"), blank])
    repeats = repeats_of(frame)
    assert (repeats.n_copies, repeats.n_by_chance) == (400, 399)


def test_copies_join_their_groups_unless_that_would_chain_them_all():
    twice = repeated(table(300), 2)
    two_ids = twice.with_columns(shop=pl.col("origin") // 5 * 2 + pl.col("id") % 2)
    config = config_of(group="shop", ignore="id,origin")
    split = split_rows(rows_of(two_ids, config), config)
    assert not n_torn(two_ids["origin"], split) + n_torn(two_ids["shop"], split)
    chained = twice.with_columns(shop=pl.col("id") // 10)
    assert not n_torn(chained["shop"], split_rows(rows_of(chained, config), config))
    assert "would join too many groups" in repeats_of(chained, group="shop").warning()


def test_a_new_copy_of_an_old_row_joins_it():
    old, config = table(), config_of(id="id")
    before = split_rows(rows_of(old, config), config)
    rows = rows_of(pl.concat([old.head(100).with_columns(pl.col("id") + 1000), old]), config)
    earlier = np.concatenate([np.full(100, UNASSIGNED), before])
    after = split_rows(rows, config_of(id="id", seed=1), earlier)
    assert after.tolist() == [*before[:100], *before]
    assert split_warnings(rows, after, earlier, config) == []


def test_copies_that_an_earlier_version_parted_are_reunited_in_the_usual_shares():
    frame, config = repeated(table()), config_of(id="id", ignore="origin")
    earlier = split_rows(Rows.of(frame, config, Target.infer(frame["y"])), config)
    split = split_rows(rows := rows_of(frame, config), config, earlier)
    assert not n_torn(frame["origin"], split)
    assert np.bincount(split) / len(split) == pytest.approx([0.65, 0.15, 0.2], abs=0.05)
    (warning,) = split_warnings(rows, split, earlier, config)
    assert warning.startswith(f"{(split != earlier).sum()} rows have left")


def test_a_split_column_stands_with_a_warning():
    frame = pl.concat([table(), table().head(50)])
    frame = frame.with_columns(side=np.repeat(["train", "test"], [400, 50]))
    config = config_of(split__column="side")
    split = split_rows(rows := rows_of(frame, config), config)
    (warning,) = split_warnings(rows, split, np.full(450, UNASSIGNED), config)
    assert f"leaves {(split[:50] == TRAIN).sum()} test rows with a duplicate" in warning


def test_copies_do_not_make_a_small_table_large():
    config = config_of(ignore="id,origin", evaluation__small_table_rows=1000)
    assert wants_cross_validation(rows_of(repeated(table(400)), config), config)
