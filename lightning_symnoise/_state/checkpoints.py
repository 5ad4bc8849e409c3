"""Open a Lightning checkpoint without running any code from it."""

import io
import os
import zipfile
from typing import Any, BinaryIO

import fsspec
import torch
from lightning.fabric.utilities import move_data_to_device

from lightning_symnoise._files import PathLike


class _Ignored(dict[Any, Any]):
    """Stands in for the user's own objects, such as hyperparameters, which we do not need."""

    def __new__(cls, *args: Any, **kwargs: Any) -> "_Ignored":
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def refuse_damaged(path: Any) -> None:
    """torch stores a checksum for each part of its files, but loads them without a look at it.

    What is not a local file in torch's format is left to whatever loads it.
    """
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path := _file_of(path)):
        return
    with open(path, "rb") as file:
        _check_file(file, path)


def _check_file(file: BinaryIO, path: PathLike) -> None:
    try:
        if b"PK\x03\x04".startswith(file.read(4)) or zipfile.is_zipfile(file):
            _check_parts(zipfile.ZipFile(file))
    except Exception as error:
        raise ValueError(
            f"{path} is damaged or cut short ({error}). Use an earlier checkpoint."
        ) from error


def _check_parts(archive: zipfile.ZipFile) -> None:
    parts = archive.infolist()
    if not any(part.CRC for part in parts):  # saved under set_crc32_options(False)
        return
    # No checksum covers the bit that marks a folder, and torch then leaves that tensor unfilled.
    folders = (part.filename for part in parts if part.external_attr & 0x10 and part.file_size)
    if broken := next(folders, None) or archive.testzip():
        raise ValueError(f"its part {broken} has changed")


def _file_of(path: PathLike) -> PathLike:
    """A sharded checkpoint is a folder, where one file holds all but weights and optimisers."""
    inside = os.path.join(path, "meta.pt")
    return inside if os.path.isfile(inside) else path


def _fetched(url: str) -> bytes:
    files, path = fsspec.url_to_fs(url)
    return files.cat_file(inside if files.isfile(inside := f"{path}/meta.pt") else path)


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """From a local file, which is only mapped into memory, or from any URL that fsspec opens."""
    content = _fetched(str(path)) if "://" in str(path) else None
    path = _file_of(path)

    def source() -> Any:
        return path if content is None else io.BytesIO(content)

    with open(path, "rb") if content is None else source() as file:
        _check_file(file, path)
    try:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(source())
        stand_ins: list[Any] = [(type("Ignored", (_Ignored,), {}), name) for name in foreign]
        with torch.serialization.safe_globals(stand_ins):
            checkpoint = torch.load(source(), "cpu", weights_only=True, mmap=content is None)
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as a Lightning checkpoint: it is damaged, of another kind, or "
            "holds objects that only unpickling could build. If you trust it, use "
            'crt.load_state_dict(torch.load(path, weights_only=False)["callbacks"]["CRTCallback"]).'
        ) from error
    if not isinstance(checkpoint, dict):
        raise ValueError(f"{path} is not a Lightning checkpoint.")
    return checkpoint


def opened(state: dict[str, Any], owner: str, key: str, version: int) -> dict[str, Any]:
    """A stored state on the CPU and without its version, which must be the one that we read."""
    state = dict(move_data_to_device(state, "cpu"))
    if (found := state.pop(key, None)) != version:
        raise ValueError(
            f"This checkpoint holds {owner} state of version {found}, and this release "
            f"reads version {version}. Upgrade lightning-symnoise."
        )
    return state
