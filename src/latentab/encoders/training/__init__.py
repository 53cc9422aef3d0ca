"""The training loop that all encoders share, with early stopping, time budgets and checkpoints."""
