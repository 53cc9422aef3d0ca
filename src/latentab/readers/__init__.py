"""Readers of users' tables: Parquet and CSV files, and frames and arrays in memory."""
