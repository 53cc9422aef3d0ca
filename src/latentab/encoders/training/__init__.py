"""The training loop that every encoder shares: batches, early stopping, budgets and checkpoints."""
