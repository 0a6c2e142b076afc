"""Tables from text files, workbooks, Parquet and DataFrames, and the numbers and times in them. Knows no domain."""
