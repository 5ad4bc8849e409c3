"""Users' files as tables, each of which can write a corrected copy of itself."""
