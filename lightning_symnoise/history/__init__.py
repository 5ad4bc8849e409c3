"""Per-epoch predictions within a memory budget, and their stored form."""

__all__: list[str] = []
