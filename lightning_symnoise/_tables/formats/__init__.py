"""A reader, and a writer of corrected copies, for each format."""
