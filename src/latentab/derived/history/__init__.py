"""The ``history`` step, which summarises the events that came before each row.

``settings`` is what the user writes, and ``resolving`` turns that into a ``Definition``. ``log``
reads and keeps the events, ``proposing`` lists the columns that could be made, and ``computing``
makes them with the arithmetic in ``windows``. ``History`` in ``fitted`` is what a version saves.
"""
