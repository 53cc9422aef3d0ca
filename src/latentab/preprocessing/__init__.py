"""Converting a table's columns to arrays. Everything here is fitted on training rows only.

There are two forms of output, called views. The *typed view* (``columns.py``) has numbers, with NaN
for missing values, and integer category codes. The *scaled view* (``scaled.py``) is computed from
it, and has only numbers, imputed and min-max scaled.
"""
