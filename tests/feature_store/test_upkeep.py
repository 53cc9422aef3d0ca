import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import buckets
from latentab import FeatureStore, InputError
from latentab.feature_store import state
from latentab.feature_store.checking import repair, verify
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.upkeep import collect_garbage
from stores import current, publish


class StoreMachine(RuleBasedStateMachine):
    """The model: each version's value and encoder, the current version, what each version and each
    encoder replaced, and the pins. tests/pipeline/test_life.py has the commands that move rows."""

    @initialize()
    def first(self):
        self.home = Path(tempfile.mkdtemp())
        self.in_bucket = "LATENTAB_STORE" in os.environ
        if self.in_bucket:
            os.environ["LATENTAB_STORE"] = buckets.new_prefix()
        self.feature_set = FeatureSet.named(self.home, "t")
        self.values, self.pins, self.before, self.current, self.count = {}, set(), {}, None, 0
        self.encoders, self.earlier, self.held = {}, {}, set()
        self.write(0, "run")

    @rule(value=st.integers(0, 99), kind=st.sampled_from(["run", "held", "update"]))
    def write(self, value, kind):
        self.count += 1
        encoder = self.encoders[self.current] if kind == "update" else None
        assert publish(self.home, value, promote=kind != "held", trained_as=encoder) == self.count
        self.values[self.count], self.encoders[self.count] = value, encoder or self.count
        self.held.add(self.count) if kind == "held" else self.promoted(self.count)

    @rule(data=st.data())
    def promote(self, data):
        number = data.draw(st.sampled_from(sorted(self.values)))
        self.move(number, going_back=False)
        if number != self.current:
            self.promoted(number)

    @rule()
    def rollback(self):
        line = [self.current]
        while self.before.get(line[-1]) not in (None, *line):
            line.append(self.before[line[-1]])
        if remaining := [number for number in line[1:] if number in self.values]:
            self.move(state.version_before(self.feature_set), going_back=True)
            self.current = remaining[0]
        else:
            with pytest.raises(InputError, match="no earlier"):
                state.version_before(self.feature_set)

    @rule(data=st.data(), pinned=st.booleans())
    def pin(self, data, pinned):
        number = data.draw(st.sampled_from(sorted(self.values)))
        state.pin(self.feature_set, number, pinned)
        (self.pins.add if pinned else self.pins.discard)(number)

    @rule(keep=st.integers(1, 3), dry_run=st.booleans())
    def collect(self, keep, dry_run):
        encoder, latest = self.encoders[self.current], max(map(self.encoders.get, self.values))
        waiting = latest if latest in self.held and latest != encoder else None
        needed = {self.current, waiting, state.version_of_earlier_encoder(self.feature_set)}
        doomed = set(sorted(self.values)[:-keep]) - self.pins - needed
        assert collect_garbage(self.feature_set, keep, dry_run)["removed"] == sorted(doomed)
        self.values = {n: v for n, v in self.values.items() if dry_run or n not in doomed}

    @rule()
    def lose_the_link(self):
        if self.in_bucket:
            buckets.put(self.feature_set.storage.location("current.json"), None)
        else:
            self.feature_set.storage.path("current").unlink()
        self.feature_set.storage.repair()
        assert repair(self.feature_set, [])

    @invariant()
    def agrees(self):
        assert current(self.home) == [self.values[self.current]] * 2
        assert self.feature_set.numbers() == sorted(self.values)
        for number, value in self.values.items():
            assert FeatureStore(self.home).read("t", number).collect()["value"][1] == value
        assert verify(self.feature_set, list(self.values)) == []
        if (earlier := self.earlier.get(self.encoders[self.current])) in self.values:
            assert state.version_of_earlier_encoder(self.feature_set) == earlier

    def promoted(self, number):
        if self.current and self.encoders[number] != self.encoders[self.current]:
            self.earlier[self.encoders[number]] = self.current
        self.before[number], self.current = self.current, number

    def move(self, number, going_back):
        with self.feature_set.storage.lock():
            state.remember_move(self.feature_set, number, self.encoders[number], going_back)
            self.feature_set.storage.make_current(number)

    def teardown(self):
        shutil.rmtree(self.home)


def test_the_store_behaves_as_a_simple_model_of_it(either_store):
    short = settings(max_examples=2 if either_store else 10, stateful_step_count=20)
    run_state_machine_as_test(StoreMachine, settings=short)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda part: part.write_bytes(part.read_bytes()[::-1]), "has changed"),
        (lambda part: part.unlink(), "is missing"),
        (lambda part: part.with_name("more.parquet").touch(), "is not in the manifest"),
        (lambda part: (part.parents[1] / "manifest.json").unlink(), "is missing"),
    ],
)
def test_verify_names_the_damage_and_exits_1(home, cli, spoil, words):
    publish(home, 1)
    publish(home, 2)
    assert cli("verify", "t")["problems"] == []
    (part := FeatureSet.named(home, "t").version(1).parts[0]).chmod(0o644)
    spoil(part)
    [problem] = cli("verify", "t", status=1)["problems"]
    assert "v0001" in problem
    assert words in problem
    assert cli("verify", "t@2")["problems"] == []
