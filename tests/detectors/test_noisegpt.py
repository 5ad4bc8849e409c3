import json
import shutil
import sqlite3
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, HSTEnsemble
from lightning_symnoise.detectors import NoiseGPT, NoiseGPTStandIn
from lightning_symnoise.detectors._noisegpt.cache import answered
from lightning_symnoise.detectors._noisegpt.in_context import discrepancy, mix
from lightning_symnoise.detectors._noisegpt.vision_language import VisionLanguageModel
from tests.detectors import tiny_vlm
from tests.ensemble.made import K, blobs, loader, mlp, quick, weights
from tests.runs import trainer

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
NAMES, CPU = ["red", "green", "blue"], torch.device("cpu")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_vlm.save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def questions(monkeypatch):
    asked, ask = [], VisionLanguageModel.ask

    def noted(self, *question):
        asked.append(question)
        return ask(self, *question)

    monkeypatch.setattr(VisionLanguageModel, "ask", noted)
    return asked


def colours(n=18):
    """Images of bytes in which their class's colour leads, the labels, and the true ones."""
    _, labels, truth = blobs(n)
    grain = torch.randint(80, (n, 3, 4, 4), generator=torch.Generator().manual_seed(0))
    return (170 * torch.eye(3)[truth, :, None, None] + grain).byte(), labels, truth


def pictures(n=18):
    x, labels, _ = colours(n)
    return DataLoader(TensorDataset(x / 255, labels), 6)


def linear(outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(48, outputs))


def pool_of(model, network=linear, **options):
    options = {"class_names": NAMES, "model": model, "cache": "cache", "seed": 0} | options
    return HSTEnsemble([NoiseGPT(network, K, optimizer=quick, **options)], 0.2, save_report=False)


def fitted(pool, data=None, epochs=2, **options):
    trainer(max_epochs=epochs).fit(pool, data or pictures(), **options)
    return pool.members[0].state


def test_the_discrepancy_by_hand_and_its_floor():
    answers = torch.tensor([[0.9, 0.2, 0.4, 0.6], [0.1, 0.2, 0.4, 0.6], [0.505, 0.5, 0.5, 0.5]])
    assert discrepancy(answers).tolist() == pytest.approx([2.5, -1.5, 0.5], abs=1e-4)


def test_scripted_answers_keep_relabel_and_drop():
    class Scripted(NoiseGPTStandIn):
        def _answers(self, samples, classes):
            q = samples.gather(1, classes[:, None])
            return torch.cat([q, torch.tensor([0.1, 0.3, 0.5]).expand(len(q), 3)], 1)

    # ICD = (q - 0.3) / 0.2. Class 3 is no candidate, and a new label needs q of 0.7.
    q = [[0.55, 0.9, 0, 0], [0.4, 0.8, 0.9, 0], [0.4, 0.9, 0.8, 1], [0.2, 0.65, 0, 1]]
    logits, labels = torch.tensor([3.0, 2, 1, 0]).expand(4, 4), torch.zeros(4, dtype=torch.long)
    own, icd, targets = Scripted(mlp, 4, threshold=1)._judge(torch.tensor(q), labels, logits).T
    assert own.tolist() == pytest.approx([0.55, 0.4, 0.4, 0.2])
    assert icd.tolist() == pytest.approx([1.25, 0.5, 0.5, -0.5])
    assert targets.tolist() == [0, 2, 1, -100]


def test_a_mixture_takes_whole_tokens_at_positions_drawn_with_replacement():
    mixed = mix(torch.ones(1, 1000, 2), torch.zeros(20, 1000, 2))
    assert mixed[..., 0].equal(mixed[..., 1]) and not mixed[0].equal(mixed[1])
    assert float(mixed.mean()) == pytest.approx(1 - 0.999**500, abs=0.01)


@pytest.mark.parametrize("kind", ["idefics3", "smolvlm"])
def test_an_answer_equals_the_librarys_pass_over_the_whole_prompt(kind):
    from transformers import AutoModelForImageTextToText, AutoTokenizer

    folder, arrays = tiny_vlm.save("model", kind), np.random.default_rng(0).random((4, 16, 16, 3))
    arrays = (255 * arrays).astype(np.uint8)
    shows, lacks, *queries = map(Image.fromarray, arrays)
    ours = VisionLanguageModel(folder, None, CPU)
    tokens = torch.stack([ours.encode(one) for one in queries])
    found = [ours.ask("red", shows, lacks, tokens) for _ in range(2)]

    network = AutoModelForImageTextToText.from_pretrained(folder)
    words = AutoTokenizer.from_pretrained(folder)
    turn = f"User:<fake_token_around_image><global-img>{'<image>' * 4}<fake_token_around_image>"
    turn += "Does this image show a red?<end_of_utterance>\nAssistant:"
    text = f"<s>{turn} Yes<end_of_utterance>\n{turn} No<end_of_utterance>\n{turn}"
    pixels = torch.tensor((arrays / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4]).permute(0, 3, 1, 2)
    logits = network(
        input_ids=torch.tensor([words.encode(text)] * 2),
        pixel_values=pixels[torch.tensor([[0, 1, 2], [0, 1, 3]])].float().contiguous(),
    ).logits
    expected = logits[:, -1, words.convert_tokens_to_ids(["Yes", "No"])].softmax(1)[:, 0]
    assert (expected[0] - expected[1]).abs() > 1e-4
    torch.testing.assert_close(found, [expected, expected], atol=1e-5, rtol=0)


def test_right_answers_mend_the_labels_and_give_a_callback_its_trajectory(model, monkeypatch):
    def encode(self, picture):
        return torch.tensor(np.array(picture)).flatten(0, 1).float()

    def ask(self, name, shows, lacks, queries):
        leading = [int(encode(self, one).mean(0).argmax()) for one in (shows, lacks)]
        assert leading == [NAMES.index(name), (NAMES.index(name) + 1) % K]
        return (queries.argmax(2) == NAMES.index(name)).float().mean(1)

    monkeypatch.setattr(VisionLanguageModel, "encode", encode)
    monkeypatch.setattr(VisionLanguageModel, "ask", ask)
    pool, crt, (_, labels, truth) = pool_of(model), CRTCallback(), colours(60)
    trainer(crt, max_epochs=12).fit(pool, pictures(60))
    assert pool.members[0].state["targets"].equal(truth)
    assert pool.report().suggested.equal(truth)
    assert pool.report().flagged.equal(labels != truth)
    assert crt.report((8, 12)).flagged.equal(labels != truth)


def test_an_interrupted_run_goes_on_and_a_finished_one_loads_no_weights(
    model, questions, monkeypatch
):
    whole, needed, ask = (
        fitted(pool_of(model, cache="other")),
        len(questions),
        VisionLanguageModel.ask,
    )

    def failing(*question):
        if len(questions) == needed + 7:
            raise RuntimeError("power cut")
        return ask(*question)

    monkeypatch.setattr(VisionLanguageModel, "ask", failing)
    with pytest.raises(RuntimeError, match="power cut"):
        fitted(pool_of(model))
    monkeypatch.setattr(VisionLanguageModel, "ask", ask)
    torch.testing.assert_close(fitted(pool_of(model)), whole, atol=0, rtol=0)
    assert whole["asked"].all() and len(questions) == 2 * needed
    monkeypatch.delattr(VisionLanguageModel, "_network")
    torch.testing.assert_close(fitted(pool_of(model)), whole, atol=0, rtol=0)


def test_another_model_in_the_same_folder_or_another_size_is_asked_afresh():
    first = VisionLanguageModel(tiny_vlm.save("model"), None, CPU).identity
    assert VisionLanguageModel(str(shutil.copytree("model", "copy")), None, CPU).identity == first
    assert VisionLanguageModel("model", 8, CPU).identity != first
    assert VisionLanguageModel(tiny_vlm.save("model", seed=1), None, CPU).identity != first


def test_the_first_version_of_the_cache_is_read_and_a_damaged_one_is_named():
    with closing(sqlite3.connect("answers-v1.sqlite")) as store, store:
        store.execute("CREATE TABLE answers (key TEXT PRIMARY KEY, chances TEXT)")
        store.execute("INSERT INTO answers VALUES ('key', '[0.75, 0.5, 0.25]')")
    assert answered(Path(), "key", list) == [0.75, 0.5, 0.25]
    Path("answers-v1.sqlite").write_text("no database" * 50)
    with pytest.raises(OSError, match=r"answers-v1\.sqlite can't be used"):
        answered(Path(), "key", list)


def test_the_users_exemplars_and_pictures_are_what_the_model_sees(model, questions):
    given = {name: [f"{name}.png"] for name in NAMES}
    for name in NAMES:
        Image.new("RGB", (5, 7), name).save(f"{name}.png")
    pool = pool_of(model, mlp, exemplars=given, pictures=colours()[0])
    on_features = fitted(pool, loader(18))
    assert len(questions) >= 18
    assert all(shows.tobytes() == Image.open(f"{n}.png").tobytes() for n, shows, *_ in questions)
    assert fitted(pool_of(model, exemplars=given, cache="other"))["q"].equal(on_features["q"])


@pytest.mark.parametrize("real", [True, False])
def test_a_resumed_run_equals_an_unbroken_one_and_holds_no_model(model, real):
    def pool(cache):
        stand_in = NoiseGPTStandIn(mlp, K, seed=0, optimizer=quick)
        return pool_of(model, cache=cache) if real else HSTEnsemble([stand_in], 0.2)

    data, whole = pictures(12) if real else loader(), pool("whole")
    saver = ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    trainer(saver, max_epochs=4, enable_checkpointing=True).fit(whole, data)
    (detector,) = whole.members
    assert weights(detector).equal(weights(detector.networks))
    assert getattr(detector, "_model", None) is None
    for epoch in (detector.state["warm_up"] - 1, 2):  # before the questions, and after
        resumed = pool(f"cache{epoch}")
        state = fitted(resumed, data, 4, ckpt_path=f"epoch={epoch}.ckpt", weights_only=True)
        torch.testing.assert_close(state, detector.state, atol=0, rtol=0)
        assert weights(resumed).equal(weights(whole))
        assert resumed.report() == whole.report()


def test_both_are_substrates_of_the_papers_pool(model):
    real = partial(NoiseGPT, class_names=NAMES, model=model, cache="cache")
    for substrate in (real, NoiseGPTStandIn):
        pool = HSTEnsemble.from_paper(linear, K, substrate=substrate, seed=0, noise_rate=0.2)
        assert fitted(pool, pictures(12))["asked"].all()


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "64-true"])
def test_the_stand_in_finds_planted_flips_among_blanks(precision):
    x, labels, truth = blobs()
    labels[:40] = -100
    pool = HSTEnsemble([NoiseGPTStandIn(mlp, K + 1, seed=0, optimizer=quick)], 0.2)
    crt, data = CRTCallback(), DataLoader(TensorDataset(x, labels), 40)
    trainer(crt, max_epochs=12, precision=precision).fit(pool, data)
    wrong = (labels != truth) & (labels >= 0)
    for report in (pool.report(), crt.report()):
        assert report.flagged[wrong].float().mean() > 0.85
        assert report.flagged[~wrong].float().mean() < 0.15
    assert pool.members[0].state["asked"].equal(labels >= 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_names": ["red", "red", "blue"]}, "class_names"),
        ({"exemplars": {"red": ["a.png"]}}, r"\['blue', 'green'\]"),
        ({"exemplars": {name: ["a.png"] for name in NAMES}}, r"a\.png.*no such file"),
        ({"perturbations": 1}, "perturbations"),
        ({"per_class": 0}, "per_class"),
        ({"image_size": 12}, "multiple of 8"),
        ({"pictures": ["a.png"]}, "1 images for 18 rows"),
        ({"network": mlp}, "NoiseGPTStandIn"),
    ],
)
def test_bad_options_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(pool_of(model, **options), loader(18) if "network" in options else None)


def test_other_architectures_and_a_missing_library_are_named(model, monkeypatch):
    Path("bert").mkdir()
    Path("bert/config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(ValueError, match=r"Idefics3 and SmolVLM.*is a bert"):
        fitted(pool_of("bert"))
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[embed\]'"):
        fitted(pool_of(model))
