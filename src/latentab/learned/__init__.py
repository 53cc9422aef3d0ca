"""The one fitted object that turns rows into learned columns, and how it is fitted."""
