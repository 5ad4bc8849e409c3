"""What is shown of a row, and said of a report, where targets have parts."""

import csv
import pickle
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset, default_collate

from lightning_symnoise import CRTCallback, NoiseReport
from lightning_symnoise._builders.sample_provider import _packed, _unpacked
from lightning_symnoise._datasets import part_names
from lightning_symnoise._export import plot_findings
from lightning_symnoise._logging.wandb import log_report
from lightning_symnoise._samples import find_tokenizer, side_by_side
from lightning_symnoise._samples.sentences import sentence
from tests.runs import seed, traces
from tests.tasks.planted import TASKS, WORDS, K, Module, fit, planted, trained

PIECES = ["[CLS]", "Ada", "Ok", "##af", "##or", "left", "[SEP]", "[PAD]"]
UNCUT = ["Ada", "Okafor", "left", "and", "was", "cut", "off"]


class Tokenizer:
    all_special_tokens = ("[CLS]", "[SEP]", "[PAD]")

    def __init__(self, pieces=PIECES):
        self.pieces = pieces

    def convert_ids_to_tokens(self, ids):
        return [self.pieces[one] for one in ids]


@pytest.mark.parametrize(
    ("item", "tokenizer"),
    [
        ({"pos": ["N", "N", "V"], "tokens": ["Ada", "Okafor", "left"]}, None),
        ("Ada Okafor left", None),
        (PIECES, None),
        (["<s>", "▁Ada", "▁Ok", "af", "or", "▁left", "</s>"], None),
        ({"attention_mask": [1] * 8, "input_ids": list(range(8))}, Tokenizer()),
        ({"tokens": UNCUT, "x": torch.arange(8)}, Tokenizer()),
    ],
)
def test_each_tag_gets_its_whole_word(item, tokenizer):
    found = sentence(item, [1, 2, 5], tokenizer)
    assert found.words == ((1, "Ada", False), (2, "Okafor", False), (5, "left", False))
    assert _unpacked(_packed(found)) == found


def test_tagged_pieces_stay_apart_and_words_are_not_placed_by_a_guess():
    assert sentence(PIECES, [1, 2, 3, 4, 5]).words[2] == (3, "af", True)
    item = {"tokens": UNCUT, "input_ids": [*range(10, 18)]}
    found = sentence(item, [1, 2, 5])
    assert not found.placed and [word for _, word, _ in found.words] == ["#11", "#12", "#15"]


def test_a_real_tokenizer_spells_bytes_as_text():
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    bytewise = ByteLevelBPETokenizer(add_prefix_space=True)
    bytewise.train_from_iterator(["in in"], show_progress=False)
    bytewise.save("tokenizer.json")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file="tokenizer.json")
    encoded = tokenizer("Zoë in Köln")
    firsts = [encoded.word_ids().index(word) for word in range(3)]
    assert find_tokenizer(SimpleNamespace(tokenizer=tokenizer)) is tokenizer
    assert sentence(dict(encoded), firsts, tokenizer).text == "Zoë in Köln"


def test_a_run_finds_the_tokenizer_of_its_collate_function_and_the_names_of_its_model():
    def collate(items, tokenizer):
        return default_collate(items)

    data, module = planted("tokens", 80), Module("tokens")
    module.net.config = SimpleNamespace(id2label=dict(enumerate("ABCD")))
    tokenizer = Tokenizer(["[PAD]", *(f"w{k}" for k in range(1, WORDS))])
    loading = {"collate_fn": partial(collate, tokenizer=tokenizer)}
    report = fit(module, data.dataset, loading=loading, epochs=1).report()
    assert report._samples(3).text == " ".join(f"w{k}" for k in data.x[3].tolist() if k)
    assert report.class_names == tuple("ABCD")


def test_names_come_from_the_one_sequence_of_classes_that_fits():
    from datasets import ClassLabel, Features, Sequence

    columns = {"pos_tags": ["N", "V"], "ner_tags": ["O", "B", "I"], "chunk_tags": ["x", "y"]}
    features = Features({k: Sequence(ClassLabel(names=names)) for k, names in columns.items()})
    dataset, module = SimpleNamespace(features=features), nn.Identity()
    module.config = SimpleNamespace(id2label={k: f"LABEL_{k}" for k in range(3)})
    assert part_names(dataset, module, 3) == ["O", "B", "I"]
    assert part_names(dataset, module, 2) is None


class Flipped(Dataset):
    def __init__(self, data):
        self.pairs = data.dataset

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, row):
        flip = torch.rand(()) < 0.5
        return {k: v.flip(-1) if flip else v for k, v in zip("xy", self.pairs[row], strict=True)}


def test_masks_are_predicted_without_a_trace_in_the_model_or_the_streams():
    def net(_):
        return nn.Sequential(nn.BatchNorm2d(K), nn.Dropout(0.1), nn.Conv2d(K, K, 1))

    seed()
    data, module = planted("pixels", 80), Module("pixels", net=net)
    crt = fit(module, Flipped(data), Flipped(data), epochs=10)
    before = traces(module)
    for split in ("train", "val"):
        found = crt.report(split=split)._samples(int(data.wrong.nonzero()[0]))
        assert found.differs.sum() == 64 and not found.note
        assert np.array_equal(found.differs, found.given != found.predicted)
    assert traces(module) == before
    assert np.array_equal(_unpacked(_packed(found)).predicted, found.predicted)
    assert side_by_side(found).image.size == (64, 16)
    assert len(pickle.dumps(crt)) < data.y.numel() * 8


def test_the_page_is_told_when_forward_is_not_what_the_step_runs():
    class Negating(Module):
        def training_step(self, batch):
            return F.cross_entropy(self(-batch[0]), batch[1])

    module, data = Negating("pixels"), planted("pixels", 80)
    crt = fit(module, data.dataset)
    assert "may mislead" in crt.report()._samples(0).note
    module.forward = lambda x, needed: x
    found = crt.report()._samples(0)
    assert found.predicted is None and "needed" in found.note
    assert np.array_equal(found.given, data.y[0])


def test_masks_come_from_given_probabilities_and_leave_out_ignored_pixels():
    data = planted("pixels", 40)
    given = data.y.clone()
    given[:, :2] = 255
    row = int(data.wrong.nonzero()[0])
    found = NoiseReport.from_probabilities(data.x.softmax(1), given)._samples(row)
    assert found.differs.sum() == 48 and (found.given[:2] == -2).all()
    binary = NoiseReport.from_probabilities((data.true == 1) * 0.9, data.y == 1, task="pixels")
    assert np.array_equal(binary._samples(row).predicted, data.true[row] == 1)


@pytest.mark.parametrize("task", TASKS)
def test_every_export_lists_a_finding_once_and_speaks_of_no_class(task):
    import wandb

    _, report = trained(task)
    findings = report.findings()
    kind = ["index", "label", "suggested", *["part"] * (task != "pixels")]
    assert len(findings) and not findings.duplicated(kind).any()
    assert "Commonest findings" in report._repr_html_() and "Noisiest" not in str(report)
    bars = plot_findings(report).axes[0].patches
    assert int(report.flagged.sum()) <= sum(bar.get_width() for bar in bars) <= len(findings)

    report.to_csv("report.csv")
    with open("report.csv") as file:
        top = next(csv.DictReader(file))
    assert "label" not in top
    assert len(top["findings"].split("; ")) == (findings["index"] == int(top["index"])).sum()

    logged, run = {}, mock.Mock(id="run")
    record = {"log_metrics": lambda _, values, step: logged.update(values), "experiment": run}
    log_report([type("WandbLogger", (), record)()], "crt", {"report": report}, 0)
    assert isinstance(logged["crt/findings"], wandb.Image) and "crt/confusion" not in logged
    assert {"findings", {"tokens": "text", "pixels": "picture"}.get(task, "fields")} <= set(
        logged["crt/suspects"].columns
    )


def test_the_saved_page_has_masks():
    crt = fit(Module("pixels"), planted("pixels", 80).dataset, callback=CRTCallback())
    with open(f"{crt.report_dir}/report.html", encoding="utf-8") as page:
        assert page.read().count('"difference":"data:') == 80
