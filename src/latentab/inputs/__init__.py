"""Logs and side tables, pinned in the store as immutable segments that versions share.

``description`` says what an input is, and ``pinning.pin`` is the only reader of its source. It gets
the rows from ``delivery``, and merges them with ``events`` or ``editions``. ``pinned`` holds the
result, in ``segments``. docs/inputs.md gives the rules.
"""
