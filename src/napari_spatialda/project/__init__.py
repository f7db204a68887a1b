"""The project directory: its stores, formats and migrations."""
