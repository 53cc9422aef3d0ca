import pytest

from latentab.runtime import memory


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": "2000000000"}),
        ("0::/jobs/ours", {"jobs/memory.max": "2000000000", "jobs/ours/memory.max": "max"}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "2000000000"}),
    ],
)
def test_a_containers_limit_counts(tmp_path, own, files):
    for name, text in {"../../../proc/self/cgroup": own, **files}.items():
        (path := (tmp_path / "sys/fs/cgroup" / name).resolve()).parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(text + "\n")
    assert memory.memory_limit(tmp_path) == 2_000_000_000


@pytest.mark.parametrize(("limit", "budget"), [(65e9, 32e9), (4e9, 1.5e9), (1e9, 0.25e9)])
def test_the_budget_grows_with_the_machine(monkeypatch, limit, budget):
    monkeypatch.setattr(memory, "memory_limit", lambda: limit)
    assert memory.usual_budget() == budget
