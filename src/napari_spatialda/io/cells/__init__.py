"""Cell tables of each vendor, and AnnData files."""
