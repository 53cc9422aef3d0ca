"""Reading and writing tables in databases. docs/data.md gives the rules.

``base.Database`` is what differs between engines, with a file for each. ``exports`` copies tables
to local Parquet files, which are then read as any others are, and ``writing`` replaces a table.
"""
