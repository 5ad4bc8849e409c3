"""Reading steps whose targets have parts: tags, tokens, pixels or numbers."""
