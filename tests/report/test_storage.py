import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from lightning_symnoise._report.storage import VERSION, checksum
from lightning_symnoise.report import NoiseReport
from tests.report.made import checked_report, random_report, small_report

SAMPLES = Path(__file__).parent / "samples"
TEXT_IDS = ["007", "", "a\nb", "猫.png", "not-utf8-\udcff", '"']
PATH = Path("report.safetensors")


def stored(path):
    with safetensors.safe_open(path, framework="pt") as file:
        metadata = file.metadata()
    return safetensors.torch.load(path.read_bytes()), metadata


@pytest.mark.parametrize(
    "report",
    [small_report(), small_report(ids=TEXT_IDS), random_report(300), random_report(0)],
    ids=["every field", "text ids", "shared memory", "no rows"],
)
def test_a_report_survives_its_file(report):
    report.save(PATH)
    loaded = NoiseReport.load(PATH)
    PATH.write_bytes(b"")
    assert loaded == report
    assert loaded.fingerprint == report.fingerprint


def test_version_1_stays_readable():
    report = NoiseReport.load(SAMPLES / "report-v1.safetensors")
    assert report == small_report()
    assert report.fingerprint == "46ab5092ffc43ae6824759d2a2974ca162fe57f834dd902f39fe9054a8116730"
    report = NoiseReport.load(SAMPLES / "report-v1-text-ids.safetensors")
    assert report == small_report(ids=TEXT_IDS)
    assert report.fingerprint == "1678db8f4f1e8e6ab30dcb7c51e5aba383f769a39f5a3e2cb7a6c732fc57fff5"


def test_a_checked_report_of_version_1_stays_readable():
    assert NoiseReport.load(SAMPLES / "report-v1-checked.safetensors") == checked_report()
    assert checked_report() != checked_report(_uncalibrated=None)


def test_a_report_without_a_range_claims_none_and_a_range_survives():
    assert NoiseReport.load(SAMPLES / "report-v1.safetensors").noise_rate_range == (0, 1)
    assert NoiseReport.load(SAMPLES / "report-v1-checked.safetensors").noise_rate_range == (
        0.5,
        0.75,
    )
    small_report(noise_rate_range=(0.25, 0.7)).save(PATH)
    assert NoiseReport.load(PATH).noise_rate_range == (0.25, 0.7)


def test_version_2_stays_readable():
    report = NoiseReport.load(SAMPLES / "report-v2.safetensors")
    assert (report.task, len(report), report.class_names) == ("multilabel", 40, ("a", "b", "c"))
    assert report.flagged.nonzero()[:, 0].tolist() == [0, 1, 7]
    found = report.findings().sort_values("index")[["index", "part_name", "label", "suggested"]]
    assert found.to_numpy().tolist() == [[0, "a", 0, 1], [1, "b", 0, 1], [7, "c", 0, 1]]
    assert report.decided.tolist() == [7]


def test_the_current_version_has_a_sample():
    assert stored(SAMPLES / f"report-v{VERSION}.safetensors")[1]["version"] == str(VERSION)


def test_parts_that_a_later_release_adds_are_passed_over():
    small_report().save(PATH)
    tensors, metadata = stored(PATH)
    tensors["transition"] = torch.eye(3)
    metadata["fields"] = json.dumps({**json.loads(metadata["fields"]), "calibrated": True})
    metadata["sha256"] = checksum(metadata["fields"], tensors)
    safetensors.torch.save_file(tensors, PATH, metadata)
    assert NoiseReport.load(PATH) == small_report()


def test_a_newer_version_asks_for_an_upgrade():
    small_report().save(PATH)
    tensors, metadata = stored(PATH)
    safetensors.torch.save_file(tensors, PATH, {**metadata, "version": str(VERSION + 1)})
    with pytest.raises(ValueError, match=f"version {VERSION + 1}.*Upgrade"):
        NoiseReport.load(PATH)


def test_a_file_cut_anywhere_is_refused():
    small_report().save(PATH)
    whole = PATH.read_bytes()
    for size in [*range(0, len(whole), 13), len(whole) - 1]:
        PATH.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"report\.safetensors .* cut short"):
            NoiseReport.load(PATH)


def test_a_bit_flipped_in_any_byte_is_refused():
    small_report(ids=TEXT_IDS).save(PATH)
    whole = PATH.read_bytes()
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1
        PATH.unlink()  # Much quicker than writing over it.
        PATH.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"report\.safetensors"):
            NoiseReport.load(PATH)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda: torch.save({"epoch": 1}, PATH), "use NoiseReport.from_checkpoint"),
        (lambda: safetensors.torch.save_file({"w": torch.ones(2)}, PATH), "not one from"),
        (lambda: small_report().to_csv(PATH), "not a file from NoiseReport.save"),
    ],
    ids=["checkpoint", "weights", "csv"],
)
def test_other_files_are_refused_for_what_they_are(write, words):
    write()
    with pytest.raises(ValueError, match=words):
        NoiseReport.load(PATH)


def test_a_missing_file_is_named():
    with pytest.raises(FileNotFoundError, match="nowhere"):
        NoiseReport.load("nowhere")
