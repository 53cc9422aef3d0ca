"""From raw columns to arrays, fitted on training rows only."""
