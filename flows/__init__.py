"""The Prefect flows."""

from latentab.places.home import set_library_defaults

set_library_defaults()

from latentab.flows.backtest import backtest_features  # noqa: E402
from latentab.flows.build import build_features, retrain_features  # noqa: E402
from latentab.flows.refresh import refresh_features  # noqa: E402
from latentab.flows.score import score_entities  # noqa: E402
from latentab.flows.sweep import sweep_settings  # noqa: E402

__all__ = [
    "backtest_features",
    "build_features",
    "refresh_features",
    "retrain_features",
    "score_entities",
    "sweep_settings",
]
