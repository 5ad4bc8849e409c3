"""A report's file: safetensors, with a version and a checksum.

A reader passes over the tensors and the keys of ``fields`` that it doesn't know, so optional
parts can join without a new version. The version rises only when an older reader would misread.
"""

import hashlib
import json
import os
from dataclasses import asdict
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lightning_symnoise._datasets import Content
from lightning_symnoise._files import PathLike, atomic_write
from lightning_symnoise._report.base import BaseReport
from lightning_symnoise._report.parts import Parts
from lightning_symnoise._report.record import Record
from lightning_symnoise._report.types import (
    COLUMNS,
    PredictionHistory,
    ReportWarning,
    Scored,
    Uncalibrated,
    Unreviewed,
)

FORMAT = "lightning-symnoise/report"
VERSION = 2  # of reports on parts. Those with one class for each sample are still version 1.
_PLAIN_FIELDS = ("noise_rate", "num_classes", "source", "class_names", "window")
_OPTIONAL = ("checked", "answers", "decided", "decisions", "disputed")
# The stored keys of the columns that only some reports have.
_OPTIONAL_COLUMNS = {
    "conflicts": "conflicts",
    "duplicates": "duplicates",
    "outlier_score": "outlier_score",
    "_junk": "junk",
    "_splits": "splits",
}
# By a report's attribute: its type, and the stored keys of that type's fields, in their order.
_PARTS: dict[str, tuple[Any, list[str]]] = {
    "_uncalibrated": (
        Uncalibrated,
        ["uncalibrated_score", "uncalibrated_suggested", "uncalibrated_mass"],
    ),
    "_unreviewed": (Unreviewed, ["unreviewed_flagged", "unreviewed_action", "unreviewed_rates"]),
    "_scored": (Scored, ["scored_best_other", "scored_share", "scored_rate_range"]),
    "_prediction_history": (
        PredictionHistory,
        ["trail_rows", "trail_steps", "trail_classes", "trail_chances"],
    ),
}


def write_report(report: BaseReport, path: PathLike) -> None:
    # Copies, because safetensors refuses tensors that share memory, as two fields may.
    tensors = {name: getattr(report, name).clone() for name in COLUMNS}
    if isinstance(report.ids, Tensor):
        tensors["ids"] = report.ids.clone()
    else:
        tensors["ids_json"] = _tensor(json.dumps(report.ids))
    fields = {name: getattr(report, name) for name in _PLAIN_FIELDS}
    fields["trusted_classes"] = report.trusted_classes
    if len(report.checked):
        tensors.update(checked=report.checked.clone(), answers=report.answers.clone())
    if len(report.decided):
        tensors.update(decided=report.decided.clone(), decisions=report.decisions.clone())
    if report._record is not None and report._record.decisions:
        tensors.update(record_json=_tensor(report._record.to_json()))
        tensors["disputed"], fields["unapplied"] = report.disputed.clone(), report._unapplied
        fields["unreviewed_warnings"] = list(map(asdict, report._unreviewed_warnings))
    if report._content is not None:
        fields["content"] = content = report._content.state()
        for key in ("keys", "known"):
            if (column := content.pop(key)) is not None:
                tensors[f"content_{key}"] = column
    if report._index is not None and report._index.inferred_type in ("integer", "string"):
        tensors["index_json"] = _tensor(json.dumps(report._index.tolist()))
    if report._data:
        fields["data"] = report._data
    for name, key in _OPTIONAL_COLUMNS.items():
        if (column := getattr(report, name)) is not None:
            tensors[key] = column.clone()
    if report._split_names:
        fields["split_names"] = report._split_names
    for part, (_, keys) in _PARTS.items():
        for key, column in zip(keys, getattr(report, part) or (), strict=False):
            tensors[key] = column.contiguous().clone()
    fields["noise_rate_interval"] = report.noise_rate_interval
    fields["noise_rate_range"] = report.noise_rate_range
    fields["warnings"] = [asdict(warning) for warning in report.warnings]
    if report._parts is not None:
        fields["parts"], columns = report._parts.state()
        tensors.update(columns, edits_json=_tensor(json.dumps(list(report._edits.items()))))
    version = 1 if report._parts is None else VERSION
    metadata = {"format": FORMAT, "version": str(version), "fields": json.dumps(fields)}
    metadata["sha256"] = checksum(metadata["fields"], tensors)
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def read_fields(path: PathLike) -> dict[str, Any]:
    """The keyword arguments that rebuild the report saved at ``path``."""
    with open(path, "rb") as file:
        start = file.read(4)
    if start == b"PK\x03\x04":
        raise ValueError(
            f"{path} is a zip archive, not a saved NoiseReport. If it is a Lightning checkpoint, "
            "use NoiseReport.from_checkpoint."
        )
    try:
        with safetensors.safe_open(path, framework="pt") as stored:
            metadata = stored.metadata() or {}
            _check_kind(metadata, path)
            names = stored.keys()
            # Copies, so that the report doesn't lean on a mapping of the file.
            tensors = {name: stored.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is not a file from NoiseReport.save, or it is damaged or cut short ({error})."
        ) from error
    if metadata.get("sha256") != checksum(metadata.get("fields", ""), tensors):
        raise ValueError(f"{path} is damaged: its contents don't match its checksum.")
    fields = json.loads(metadata["fields"])
    parts = {
        part: kind(*(tensors[key] for key in keys))
        for part, (kind, keys) in _PARTS.items()
        if keys[0] in tensors
    }
    if "record_json" in tensors:
        parts["_record"] = Record.from_json(_bytes(tensors["record_json"]))
    if "parts" in fields:
        parts["_parts"], edits = (
            Parts.from_state(fields["parts"], tensors),
            json.loads(_bytes(tensors["edits_json"])),
        )
        parts["_edits"] = {row: tuple(map(tuple, listed)) for row, listed in edits}
    if "content" in fields:
        columns = {key: tensors.get(f"content_{key}") for key in ("keys", "known")}
        parts["_content"] = Content.from_state(fields["content"] | columns)
    if "index_json" in tensors:
        import pandas as pd

        parts["_index"] = pd.Index(json.loads(_bytes(tensors["index_json"])))
    return {
        "ids": tensors["ids"] if "ids" in tensors else json.loads(_bytes(tensors["ids_json"])),
        **{name: tensors[name] for name in COLUMNS},
        **{name: fields[name] for name in _PLAIN_FIELDS},
        "trusted_classes": fields.get("trusted_classes", ()),
        **{name: tensors[name] for name in _OPTIONAL if name in tensors},
        **{name: tensors.get(key) for name, key in _OPTIONAL_COLUMNS.items()},
        "_split_names": tuple(fields.get("split_names", ())),
        "_data": fields.get("data", {}),
        "noise_rate_interval": fields.get("noise_rate_interval"),
        "noise_rate_range": fields.get("noise_rate_range", (0.0, 1.0)),
        **parts,
        "warnings": _warnings(fields["warnings"]),
        "_unreviewed_warnings": _warnings(fields.get("unreviewed_warnings", ())),
        "_unapplied": fields.get("unapplied", 0),
        "_file": os.path.abspath(path),
    }


def checksum(fields: str, tensors: dict[str, Tensor]) -> str:
    """safetensors checks only the layout; a flipped bit would pass for another label."""
    digest = hashlib.sha256(fields.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(_bytes(tensor))
    return digest.hexdigest()


def _warnings(stored: Any) -> tuple[ReportWarning, ...]:
    return tuple(ReportWarning(one["code"], one["message"]) for one in stored)


def _tensor(text: str) -> Tensor:
    """For long texts, because the header holds at most 100 MB."""
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def _bytes(tensor: Tensor) -> bytes:
    return tensor.numpy().tobytes()


def _check_kind(metadata: dict[str, str], path: PathLike) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} is a safetensors file, but not one from NoiseReport.save.")
    version = metadata.get("version", "")
    if not version.isdecimal() or int(version) < 1:
        raise ValueError(f"{path} is damaged: its format version is {version!r}.")
    if int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this lightning-symnoise reads versions "
            f"up to {VERSION}. Upgrade lightning-symnoise to read it."
        )
