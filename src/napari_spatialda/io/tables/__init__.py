"""Reading and writing delimited text, Parquet and Excel."""
