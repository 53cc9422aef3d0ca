"""What a run or update keeps outside the versions: its work folder, its turn, its to-do list."""
