"""Users' files and the project folder."""
