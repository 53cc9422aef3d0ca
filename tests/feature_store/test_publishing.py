import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from latentab import FeatureStore, InputError
from latentab.feature_store import publishing
from latentab.feature_store.layout import FeatureSet
from latentab.pipeline.state.scratch import scratch_folder
from stores import current, publish


def test_versions_are_immutable_checksummed_and_survive_a_move(home, tmp_path):
    publish(home, 1)
    reader = FeatureStore(home).read("t")
    assert (publish(home, 2), publish(home, 3, promote=False)) == (2, 3)
    assert reader.collect()["value"].to_list() == [1, 1]
    moved = home.rename(tmp_path / "moved")
    assert current(moved) == [2, 2]
    version = FeatureSet.named(moved, "t").find(1)
    for name, described in version.manifest.files.items():
        assert hashlib.sha256((version.path / name).read_bytes()).hexdigest() == described.sha256
        assert not (version.path / name).stat().st_mode & 0o222


def test_a_failure_at_any_step_leaves_current_whole_and_the_next_run_unhindered(home, monkeypatch):
    for failing in count(1):
        monkeypatch.undo()
        publish(home, 0)  # it also completes the move that the last failure left half done
        calls = count(1)

        def sync(descriptor, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError("disk full")

        monkeypatch.setattr(os, "fsync", sync)
        try:
            publish(home, failing)
            break
        except OSError:
            assert current(home) in ([0, 0], [failing] * 2)
            feature_set = FeatureSet.named(home, "t")
            assert all(
                len(feature_set.version(n).manifest.files) == 2 for n in feature_set.numbers()
            )
    assert failing > 5
    assert current(home) == [failing] * 2


def test_writers_at_once_get_a_version_each(home):
    with ThreadPoolExecutor(4) as pool:
        numbers = list(pool.map(lambda value: publish(home, value), range(12)))
    assert sorted(numbers) == list(range(1, 13))
    assert current(home) == [numbers.index(12)] * 2


def test_an_update_of_a_superseded_version_is_refused(home):
    publish(home, 1)
    publish(home, 2)
    with pytest.raises(publishing.ConflictError):
        publish(home, 3, replaces=1)
    assert current(home) == [2, 2]


def test_a_killed_runs_scratch_is_cleared_but_not_a_live_ones(home):
    with scratch_folder(home) as live:
        (home / "work" / "dead").mkdir()
        (home / "work" / "dead" / ".lock").touch()
        with scratch_folder(home):
            assert live.exists()
            assert not (home / "work" / "dead").exists()
    assert not live.exists()


@pytest.mark.parametrize("name", ["..", "../out", "a/b", "/etc", "", ".hidden", "a@1", "a\n"])
def test_a_name_cannot_leave_the_store(home, name):
    with pytest.raises(InputError, match="cannot name a feature set"):
        FeatureStore(home).read(name)


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format_version": 99}', "format version 99"), ('{"format_version": 1', "is damaged")],
)
def test_a_later_or_damaged_manifest_is_refused_by_name(home, content, message):
    (folder := home / "store" / "t" / "v0001").mkdir(parents=True)
    (folder / "manifest.json").write_text(content)
    with pytest.raises(InputError, match=f"v0001/manifest.json.*{message}"):
        _ = FeatureSet.named(home, "t").version(1).manifest
