"""Taking deleted entities out of incoming rows, and out of the files that a version holds."""
