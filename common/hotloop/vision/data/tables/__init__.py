"""Labels, splits and groups from CSV files."""
