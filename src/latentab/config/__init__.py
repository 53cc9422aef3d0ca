"""The settings of a run. docs/reference.md describes them."""

from latentab.config.loading import load_config
from latentab.config.run import Learning, Roles, RunConfig

__all__ = ["Learning", "Roles", "RunConfig", "load_config"]
