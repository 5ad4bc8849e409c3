"""One module for each subcommand of ``symnoise``."""
