"""What follows a piece of work while it runs: its time budget and its progress bar."""
