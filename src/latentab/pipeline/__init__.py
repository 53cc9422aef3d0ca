"""The work of runs, updates and commands, as plain functions that need no Prefect."""
