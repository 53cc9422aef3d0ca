"""What a champion relies on, where it is weak, and how far its predictions can be trusted."""
