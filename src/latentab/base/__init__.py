"""What every other package may use: the errors, and the names that columns may have."""
