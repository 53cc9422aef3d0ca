"""Every operation on a feature set's rows, in a seeded order, against a model of what was promised.

The invariant is that no row or correction that a command acknowledged is lost, unless it was
deleted, or a plain promote or rollback said that it was leaving it behind.
"""

import random
import shutil

import polars as pl

from latentab import FeatureStore
from stores import read_plainly
from support import table

ROLES = ("--name", "shop", "--target", "y", "--id", "id", "--models", "lightgbm")


class Life:
    def __init__(self, cli, write, home, seed):
        self.cli, self.write, self.home, self.rng = cli, write, home, random.Random(seed)
        self.rows, self.gone, self.step = dict(table().select("id", "x").rows()), set(), 0

    def batch(self):
        """New rows, corrections, and rows of deleted entities."""
        self.step += 1
        ids = [*self.rng.sample(sorted(self.rows), 3), *self.gone]
        again = table(len(ids), self.step).with_columns(id=pl.Series(ids))
        rows = pl.concat([table(4, self.step), again])
        return self.write(rows), {
            i: x for i, x in rows.select("id", "x").rows() if i not in self.gone
        }

    def update(self):
        path, rows = self.batch()
        self.cli("update", "shop", path)
        self.rows |= rows

    def retrain(self):
        path, rows = self.batch()
        assert self.cli("retrain", path, *ROLES, "--seed", self.step)["current"]
        self.rows |= rows

    def hold_then_catch_up(self):
        path, rows = self.batch()
        held = self.cli("retrain", path, *ROLES, "--seed", self.step, "--require-lift")
        assert not held["current"]
        self.check()
        self.rows |= rows
        path, later = self.batch()
        self.cli("update", "shop", path)
        self.rows |= later
        self.delete()
        self.gc()
        assert self.cli("promote", "shop", "--catch-up")["space"] == held["space"]

    def retrain_then_roll_the_encoder_back(self):
        space = self.cli("show", "shop")["space"]
        self.retrain()
        self.update()
        self.gc()
        assert self.cli("rollback", "shop", "--encoder")["space"] == space

    def undo_a_batch_then_regret_it(self):
        path, rows = self.batch()
        self.cli("update", "shop", path)
        assert self.cli("rollback", "shop")["left_behind"] == {"rows": 4, "corrections": 3}
        self.check()
        self.cli("promote", "shop@current", "--catch-up")
        self.rows |= rows

    def delete(self, *options):
        gone = self.rng.sample(sorted(set(self.rows) & set(self.stored())), 2)
        self.cli("delete", "shop", self.write(pl.DataFrame({"id": gone})), *options)
        self.gone |= set(gone)
        self.rows = {i: x for i, x in self.rows.items() if i not in self.gone}

    def purge(self):
        self.delete("--purge")
        for version in self.cli("versions", "shop")["versions"]:
            rows = FeatureStore(self.home).read("shop", version["version"]).collect()
            assert (len(rows), self.gone & set(rows["id"])) == (version["n_rows"], set())

    def gc(self):
        self.cli("gc", "shop", "--keep", "1", "--mlflow")

    def stored(self):
        rows = read_plainly(self.home, "shop")
        assert rows["id"].is_unique().all()
        return dict(rows.select("id", "x").rows())

    def check(self):
        assert self.stored() == self.rows
        assert self.cli("verify", "shop")["problems"] == []


def test_no_acknowledged_row_or_correction_is_lost(
    shop_in_either, either_store, cli, write, home, published
):
    shutil.copy(published / "mlflow.db", home)  # a purge must reach the first version's models
    shutil.copytree(published / "mlartifacts", home / "mlartifacts")
    life = Life(cli, write, home, seed=bool(either_store))
    operations = [
        life.update,
        life.hold_then_catch_up,
        life.retrain_then_roll_the_encoder_back,
        life.undo_a_batch_then_regret_it,
        life.delete,
        life.purge,
        life.gc,
    ]
    for operation in life.rng.sample(operations, len(operations)):
        operation()
        life.check()
