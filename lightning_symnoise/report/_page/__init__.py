"""The review page: one HTML file that needs no server and no network."""

from lightning_symnoise.report._page._write import write_html

__all__ = ["write_html"]
