"""The steps of a run. Each file has a step's function and the record that it returns."""
