"""The subcommands of ``symnoise``: `audit`, `apply`, `demo` and `fit`, each imported when run."""
