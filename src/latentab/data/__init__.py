"""Reading tables, and what the rows mean: column kinds, the target, keys and splits."""
