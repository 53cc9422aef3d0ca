"""Promotion over a feature set's life: many retrains, and snapshots whose labels come late."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentab.pipeline.steps import challenger
from latentab.pipeline.steps.decide import weigh_loss
from support import snapshots, table

COMPARED = ("--set", "promotion.compare=true")


@given(st.lists(st.floats(0, 1), min_size=2, max_size=40), st.floats(0, 0.2))
def test_no_series_of_retrains_falls_more_than_the_tolerance_below_the_best(scores, tolerance):
    current, best, shortfall = scores[0], scores[0], 0
    for score in scores[1:]:
        decision = weigh_loss(current - score, shortfall, tolerance, "")
        assert decision.promoted or score < min(current, best - tolerance + 1e-9)
        if decision.promoted:
            current, best, shortfall = score, max(best, score), decision.shortfall
        assert current >= best - tolerance - 1e-9


def test_the_loss_of_one_retrain_counts_against_the_next_through_an_update(cli, write, job_file):
    write(table(2000))
    cli("run", job_file())
    loose = (*COMPARED, "--set", "promotion.tolerance=0.9")
    worse = cli("retrain", job_file(ignore="x"), *loose)["promotion"]
    assert worse["promoted"]
    assert worse["shortfall"] == pytest.approx(worse["current_score"] - worse["score"])
    cli("update", "shop", write(table(3, seed=1), "new"))
    config = job_file(ignore="x,city")
    probe = cli("retrain", config, *COMPARED, "--set", "promotion.tolerance=0")["promotion"]
    loss = probe["current_score"] - probe["score"]
    assert loss > 0
    tolerance = f"promotion.tolerance={loss + worse['shortfall'] / 2}"
    last = cli("retrain", config, *COMPARED, "--set", tolerance)["promotion"]
    assert not last["promoted"]
    assert "of which earlier retrains have used" in last["reason"]


def test_monthly_retrains_learn_every_known_label_and_are_compared_on_the_newest(
    cli, read, write, job_file, fail
):
    every = snapshots(200, 11)
    days = every["day"].unique().sort()
    config = job_file(id="customer", time="day", label_delay="28d")

    def as_known_at(month):
        label = pl.when(pl.col("day") < days[month]).then("y")
        return every.filter(pl.col("day") <= days[month]).with_columns(label)

    def latest_label(result):
        shown = cli("show", f"shop@{result['version']}")
        return shown["manifest"]["encoder"]["latest_label_time"][:10]

    write(as_known_at(7))
    first = cli("retrain", config, *COMPARED)
    assert (first["refitted"], latest_label(first)) == (True, str(days[6]))

    # A month later: the new snapshot comes, and then the labels of the one before.
    cli("update", "shop", write(as_known_at(8).filter(day=days[8]), "new"))
    labels = every.filter(day=days[7])["customer", "day", "y"]
    found = cli("update", "shop", write(labels))["performance"]
    assert (found["rows"], found["low"] > 0.7) == (200, True)
    fits = fail(challenger, "fit_features")
    second = cli("retrain", config, *COMPARED, "--set", "promotion.tolerance=0.05")
    assert (second["current"], second["promotion"]["n_rows"]) == (True, 200)
    assert [len(fit.folds) for fit in fits] == [7 * 200]  # what the first version learned from
    assert latest_label(second) == str(days[7])
    assert read().drop("_written_at")[:, :5].equals(as_known_at(8))

    # With no label that is new to both, nothing can be said.
    third = cli("retrain", config, *COMPARED, "--seed", "1")
    assert not third["current"]
    assert "Retrain when more labels have arrived" in third["promotion"]["reason"]
    assert not cli("retrain", config, "--set", "refit=false")["refitted"]
