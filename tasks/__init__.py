"""One thin Prefect task for each step of a run. The work is done in ``latentab.pipeline``."""

from latentab.home import set_library_defaults

set_library_defaults()
