from types import SimpleNamespace

import pytest

from latentab.encoders.training import clock as module


def test_time_takes_over_from_steps_and_rations_the_checks(monkeypatch):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    clock = module.Clock(budget=100)
    with clock.checking():
        now.seconds = 15
    assert (clock.progress(0.01), clock.cut_short, clock.can_afford_a_check) == (0.01, False, True)
    now.seconds = 60
    assert clock.progress(0.1) == pytest.approx(0.5)
    assert (clock.cut_short, clock.can_afford_a_check) == (True, False)
    now.seconds = 130
    assert (clock.progress(0.2), clock.can_afford_a_check) == (1, True)
