"""What happened in a Trainer. Every use of a private part of torch or Lightning lives here."""

__all__: list[str] = []
