"""The steps of an update. ``order.py`` puts them together."""
