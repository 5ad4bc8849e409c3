"""A checkpoint or a fixes file that was cut or changed gets an error that names it."""

import random
from pathlib import Path

import pytest
import torch

from lightning_symnoise import CRTCallback, HSTEnsemble, NoiseReport
from lightning_symnoise._review import read_fixes
from tests.ensemble.made import mlp
from tests.report.made import small_report
from tests.resilience.made import Plain, data, pool
from tests.runs import trainer

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that")


def checkpoint(module):
    fitter = trainer(CRTCallback(save_report=False), max_epochs=2)
    fitter.fit(module, data()[0])
    fitter.save_checkpoint("whole.ckpt")
    return Path("whole.ckpt").read_bytes()


def flipped(content, place, bit=0):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


def outcome(content):
    Path("bad.ckpt").write_bytes(content)
    try:
        return NoiseReport.from_checkpoint("bad.ckpt")
    except ValueError as error:
        assert "bad.ckpt" in str(error) and "damaged" in str(error)  # noqa: PT017
        return None


@pytest.mark.parametrize("module", [Plain, pool])
def test_a_damaged_checkpoint_never_gives_another_report(module):
    whole, draw = checkpoint(module()), random.Random(0)
    expected = outcome(whole)
    assert expected is not None
    for length in [*range(6), *draw.sample(range(len(whole)), 40), len(whole) - 1]:
        assert outcome(whole[:length]) is None
    places = [0, *draw.sample(range(len(whole)), 40)]
    found = [outcome(flipped(whole, place, draw.randrange(8))) for place in places]
    assert all(one in (None, expected) for one in found)  # some bytes are only padding
    assert found.count(None) > 15
    last_entry = whole.rindex(b"PK\x01\x02")
    assert outcome(flipped(whole, last_entry + 38, 4)) is None  # which makes it a folder


def test_resuming_from_a_damaged_checkpoint():
    module = pool()
    whole = checkpoint(module)
    label = whole.index(module.report().labels.numpy().tobytes())
    for content in (b"", whole[: len(whole) // 2], flipped(whole, label)):
        Path("bad.ckpt").write_bytes(content)
        for fitter, fresh in (trainer(CRTCallback()), Plain()), (trainer(), pool()):
            with pytest.raises(ValueError, match=r"bad\.ckpt is damaged or cut short"):
                fitter.fit(fresh, data()[0], ckpt_path="bad.ckpt")
            assert "load_checkpoint" not in vars(fitter.strategy)
        for recipe in ({"network": mlp}, {"members": list(pool().members)}):
            with pytest.raises(ValueError, match=r"bad\.ckpt is damaged or cut short"):
                HSTEnsemble.load_from_checkpoint("bad.ckpt", **recipe)


def test_a_checkpoint_without_checksums_is_not_taken_for_damaged():
    expected = outcome(checkpoint(Plain()))
    torch.serialization.set_crc32_options(False)
    try:
        assert outcome(checkpoint(Plain())) == expected
    finally:
        torch.serialization.set_crc32_options(True)


def test_a_fixes_file_cut_anywhere_is_refused():
    report = small_report()
    report.decide([0], [None]).save_fixes("fixes.json")
    whole = Path("fixes.json").read_bytes().rstrip()
    assert len(read_fixes("fixes.json").record.decisions) == 1
    for length in range(len(whole)):
        Path("fixes.json").write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"fixes\.json .* cut short"):
            report.with_fixes("fixes.json")
