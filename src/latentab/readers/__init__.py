"""Reading the user's tables: Parquet and CSV files, and DataFrames and arrays in memory."""
