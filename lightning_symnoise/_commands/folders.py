"""Finding out before the slow work whether its results can be written."""

import os
import tempfile
from pathlib import Path


def check_writable(folder: Path, option: str) -> None:
    """It leaves nothing behind, not even the folder."""
    nearest = next(one for one in (folder, *folder.absolute().parents) if os.path.lexists(one))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(
            f"Nothing can be written in {folder} ({error.strerror}). Choose another folder for "
            f"{option}."
        ) from error
