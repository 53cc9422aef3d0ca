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

from latentab import FeatureStore, InputError
from latentab.feature_store import state
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.upkeep import collect_garbage, verify
from stores import current, publish


class StoreMachine(RuleBasedStateMachine):
    """The model: each version's value, the current version, what each replaced, and the pins."""

    @initialize()
    def first(self):
        self.home = Path(tempfile.mkdtemp())
        self.feature_set = FeatureSet.named(self.home, "t")
        self.values, self.pins, self.before, self.current, self.count = {}, set(), {}, None, 0
        self.write(0, True)

    @rule(value=st.integers(0, 99), promote=st.booleans())
    def write(self, value, promote):
        self.count += 1
        assert publish(self.home, value, promote=promote) == self.count
        self.values[self.count] = value
        if promote:
            self.before[self.count], self.current = self.current, self.count

    @rule(data=st.data())
    def promote(self, data):
        number = data.draw(st.sampled_from(sorted(self.values)))
        self.move(number, True)
        if number != self.current:
            self.before[number], self.current = self.current, number

    @rule()
    def rollback(self):
        line = [self.current]
        while self.before.get(line[-1]) not in (None, *line):
            line.append(self.before[line[-1]])
        if remaining := [number for number in line[1:] if number in self.values]:
            self.move(state.version_before(self.feature_set), False)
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
        doomed = set(sorted(self.values)[:-keep]) - self.pins - {self.current}
        assert collect_garbage(self.feature_set, keep, dry_run)["removed"] == sorted(doomed)
        self.values = {n: v for n, v in self.values.items() if dry_run or n not in doomed}

    @invariant()
    def agrees(self):
        assert current(self.home) == [self.values[self.current]] * 2
        assert self.feature_set.numbers() == sorted(self.values)
        for number, value in self.values.items():
            assert FeatureStore(self.home).read("t", number).collect()["value"][1] == value
        assert verify(self.feature_set, list(self.values)) == []

    def move(self, number, remember):
        with self.feature_set.storage.lock():
            if remember:
                state.remember_replacement(self.feature_set, number)
            self.feature_set.storage.make_current(self.feature_set.version(number).name)

    def teardown(self):
        shutil.rmtree(self.home)


def test_the_store_behaves_as_a_simple_model_of_it():
    short = settings(max_examples=15, stateful_step_count=20)
    run_state_machine_as_test(StoreMachine, settings=short)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda part: part.write_bytes(part.read_bytes()[::-1]), "has changed"),
        (lambda part: part.unlink(), "is missing"),
        (lambda part: part.with_name("more.parquet").touch(), "is not in the manifest"),
        (lambda part: (part.parents[1] / "manifest.json").unlink(), "cannot be read"),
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
