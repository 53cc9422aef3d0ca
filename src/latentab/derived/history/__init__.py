"""The ``history`` step, which summarises the events that came before each row.

``resolving`` turns the user's settings into a ``Definition``, which is all that a version saves.
``History`` in ``fitted`` joins one to its pinned log. ``proposing`` lists the columns that could be
made, and ``computing`` makes them with the arithmetic in ``windows``.
"""
