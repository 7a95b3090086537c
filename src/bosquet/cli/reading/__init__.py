"""CSV and Parquet files to frames: layout, then source, then values and levels, then frames."""
