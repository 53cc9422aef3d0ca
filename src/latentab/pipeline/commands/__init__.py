"""The commands that train nothing and add no rows. Each returns what ``--json`` prints."""
