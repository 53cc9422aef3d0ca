"""Recording runs and models in MLflow."""

from latentab.places.home import set_library_defaults

set_library_defaults()
