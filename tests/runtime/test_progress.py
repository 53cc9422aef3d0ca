import logging
from types import SimpleNamespace

from latentab.runtime import progress


def test_a_log_gets_a_line_of_progress_every_half_minute(monkeypatch, caplog):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(logging.getLogger("latentab"), "propagate", True)
    with caplog.at_level(logging.INFO, "latentab"):
        for _ in progress.counted(range(10), 10, "Reading"):
            clock.now += 8
    assert list(dict.fromkeys(caplog.messages)) == ["Reading: 40%", "Reading: 80%"]
