import copy
import sys
from functools import partial

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.neighbors import NearestNeighbors
from torch.utils.data import DataLoader, TensorDataset
from transformers import BertConfig, BertForSequenceClassification

from lightning_symnoise import CRTCallback, HSTEnsemble
from lightning_symnoise._capture import logits_of
from lightning_symnoise.detectors import Batch, Delora, DivideMix, FeatureDelora
from lightning_symnoise.detectors._delora.labellers import neighbour_vote
from lightning_symnoise.models import MLP
from tests.ensemble.made import K, blobs, loader, mlp, quick, weights
from tests.runs import trainer

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
X, LABELS, TRUTH = blobs()
TOKENS = 3 * TRUTH[:, None] + torch.randint(3, (240, 4), generator=torch.Generator().manual_seed(0))
TEXT = {"input_ids": TOKENS, "attention_mask": torch.ones_like(TOKENS)}


def bert(width):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = BertConfig(
        vocab_size=9, num_hidden_layers=1, num_labels=width, initializer_range=0.2, **sizes
    )
    return BertForSequenceClassification(config)


def texts(labels=LABELS, batch_size=60):
    rows = [{k: v[i] for k, v in (TEXT | {"labels": labels}).items()} for i in range(240)]
    return DataLoader(rows, batch_size)


def vectors(labels=LABELS, batch_size=60):
    return DataLoader(TensorDataset(X, labels), batch_size)


both_forms = pytest.mark.parametrize(
    ("method", "network", "data"), [(Delora, bert, texts), (FeatureDelora, mlp, vectors)]
)


def pool_of(method, network, **options):
    member = method(network, K, seed=0, optimizer=quick, rank=4, **options)
    return HSTEnsemble([member], 0.2, save_report=False)


@torch.no_grad()
def stirred(detector):
    for name, weight in detector.named_parameters():
        if "lora_" in name:
            weight.add_(0.1 * torch.randn_like(weight))
    return detector.eval()


def warmed(method, network, inputs, **options):
    detector = method(network, K, seed=0, rank=4, **options)
    detector.start(240)
    stirred(detector).state.update(warm_up=1, stage=8)
    logits = [logits_of(detector.networks[0], inputs)]
    return detector, Batch(inputs=inputs, labels=LABELS, index=torch.arange(240), logits=logits)


@pytest.mark.parametrize("active", ["clean", "noisy", "both"])
def test_an_adapter_equals_its_merged_dense_weights(active):
    dense = bert(K).eval()
    dual = stirred(Delora(lambda _: copy.deepcopy(dense), K, rank=4)).networks[0]
    for part in ("query", "value"):
        path = f"bert.encoder.layer.0.attention.self.{part}"
        layer = dual.model.get_base_model().get_submodule(path)
        for name in ["clean", "noisy"] if active == "both" else [active]:
            update = layer.lora_B[name].weight @ layer.lora_A[name].weight
            dense.get_submodule(path).weight.data += update
    torch.testing.assert_close(dual.alone(active, TEXT), dense(**TEXT).logits)


def test_so_does_one_without_peft():
    dense = mlp(K)
    dual = stirred(FeatureDelora(lambda _: copy.deepcopy(dense), K, rank=4)).networks[0]
    for place in (0, 2):
        layer = dual.model[place]
        update = layer.lora_up["noisy"].weight @ layer.lora_down["noisy"].weight
        dense[place].weight.data += 10 * update
    torch.testing.assert_close(dual.alone("noisy", X), dense(X), atol=1e-4, rtol=1e-4)


def test_the_chance_of_clean_is_the_clean_adapters_share():
    detector, batch = warmed(Delora, bert, TEXT)
    clean, noisy = (
        detector.networks[0].alone(name, TEXT).softmax(1)[torch.arange(240), LABELS]
        for name in ("clean", "noisy")
    )
    assert (clean - noisy).abs().max() > 0.01
    torch.testing.assert_close(detector.measure(batch)["clean"], clean / (clean + noisy))


@pytest.mark.parametrize(("method", "network"), [(Delora, bert), (FeatureDelora, mlp)])
def test_the_regulariser_against_a_naive_sum(method, network):
    detector = method(network, K, rank=4, regularisation=0.5, exponents=(2, 1))
    detector.start(240)
    before = copy.deepcopy(dict(detector.named_parameters()))
    stirred(detector).state["epoch"] = 3
    squares = {"clean": 0.0, "noisy": 0.0}
    for key, weight in detector.named_parameters():
        squares["clean" if "clean" in key else "noisy"] += (weight - before[key]).square().sum()
    expected = 0.5 * (9 * squares["clean"] ** 0.5 + squares["noisy"] ** 0.5 / 3)
    torch.testing.assert_close(detector._penalty(), expected)


def test_the_detection_loss_counts_confirmed_labels_only():
    detector, labels = stirred(FeatureDelora(mlp, 2, rank=4)), LABELS % 2
    detector.start(240)
    detector.state["answers"] = TRUTH % 2
    clean, noisy = (detector.networks[0].alone(name, X).softmax(1) for name in ("clean", "noisy"))
    chance = clean / (clean + noisy)
    terms = [
        -chance[row, label].log() - (1 - chance[row, 1 - label]).log()
        for row, label in enumerate(labels)
        if label == TRUTH[row] % 2
    ]
    batch = Batch(inputs=X, labels=labels, index=torch.arange(240), logits=[])
    assert detector._detection_loss(batch).item() == pytest.approx(sum(terms).item() / len(terms))


def test_flagged_rows_train_on_the_labellers_class_with_reversed_cross_entropy():
    detector, batch = warmed(FeatureDelora, mlp, X)
    answers, clean = TRUTH.masked_fill(torch.arange(240) < 30, -1), torch.rand(240)
    detector.state.update(relabelling=True, answers=answers, clean=clean)
    total = 0
    for row, chances in enumerate(batch.logits[0].softmax(1)):
        if clean[row] >= 0.5:
            total -= chances[LABELS[row]].log()
        elif answers[row] >= 0:
            total += sum(4 * chances[k] for k in range(K) if k != answers[row])
    torch.testing.assert_close(detector.loss(batch), total / 240)


def test_neighbours_vote_as_scikit_learns_do():
    search = NearestNeighbors(n_neighbors=20, metric="cosine").fit(X - X.mean(0))
    nearest = torch.from_numpy(search.kneighbors(return_distance=False))
    labels = torch.randint(K, (240,))
    counts = torch.nn.functional.one_hot(labels[nearest]).sum(1)
    assert counts[torch.arange(240), neighbour_vote(X, labels, K)].equal(counts.amax(1))
    assert neighbour_vote(X[:1], labels[:1], K).tolist() == [-1]


@both_forms
def test_it_finds_flips_among_blanks_and_the_encoder_stays_frozen(method, network, data):
    class Check(Callback):
        def on_after_backward(self, trainer, pool):  # DDP waits for every gradient
            assert all(w.grad.isfinite().all() for w in pool.parameters() if w.requires_grad)

    labels = LABELS.masked_fill(torch.arange(240) < 60, -100)
    pool, crt = pool_of(method, network), CRTCallback()
    before = copy.deepcopy(dict(pool.named_parameters()))
    trainer(crt, Check(), max_epochs=12).fit(pool, data(labels, batch_size=20))
    for key, weight in pool.named_parameters():
        shared = "classifier" if method is Delora else "bias"
        assert weight.equal(before[key]) != ("lora_" in key or shared in key), key
    assert pool.members[0].state["relabelling"]
    wrong = (labels != TRUTH) & (labels >= 0)
    for report in (pool.report(), crt.report()):
        assert 2 * (report.flagged & wrong).sum() / (report.flagged.sum() + wrong.sum()) > 0.8
        assert not report.flagged[:60].any()


@both_forms
def test_a_resumed_run_equals_an_unbroken_one_and_asks_no_more(method, network, data):
    asked = []

    def labeller(rows):
        asked.append(rows)
        return [(row + 1) % K for row in rows]

    whole, saver = (
        pool_of(method, network, labeller=labeller),
        ModelCheckpoint(".", "{epoch}", save_top_k=-1),
    )
    trainer(saver, max_epochs=4, enable_checkpointing=True).fit(whole, data())
    assert whole.members[0].state["answers"].equal((TRUTH + 1) % K)
    for epoch in (1, 2):  # in the detection stage, and in the relabelling stage
        resumed = pool_of(method, network, labeller=labeller)
        path = f"epoch={epoch}.ckpt"
        trainer(max_epochs=4).fit(resumed, data(), ckpt_path=path, weights_only=True)
        assert weights(resumed).equal(weights(whole))
        assert resumed.report() == whole.report()
    assert asked == [list(range(240))]


@pytest.mark.parametrize("reply", [[0], [K] * 240, [0.5] * 240, ["cat"] * 240, None])
def test_a_labellers_bad_reply_is_named(reply):
    with pytest.raises(ValueError, match="labeller must return"):
        trainer(max_epochs=2).fit(pool_of(FeatureDelora, mlp, labeller=lambda _: reply), loader())


def test_the_papers_pool_trains_on_text_without_dividemix():
    with pytest.warns(UserWarning, match="leaves out DivideMix"):
        pool = HSTEnsemble.from_paper(bert, K, substrate=partial(Delora, rank=4), optimizer=quick)
    trainer(max_epochs=4).fit(pool, texts())
    assert len(pool.members) == 8
    assert (pool(TEXT).argmax(1) == TRUTH).float().mean() > 0.9


def test_the_feature_form_keeps_the_whole_pool_and_takes_lazy_layers():
    network = partial(MLP, hidden=[16])
    pool = HSTEnsemble.from_paper(network, K, substrate=FeatureDelora, noise_rate=0.2)
    trainer(max_epochs=6).fit(pool, loader())
    assert any(isinstance(member, DivideMix) for member in pool.members)
    assert (pool.members[0](X).argmax(1) == TRUTH).float().mean() > 0.85


def test_only_delora_needs_peft(monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    assert FeatureDelora(mlp, K)(X).shape == (240, K)
    with pytest.raises(ImportError, match=r"pip install '\.\[delora\]'"):
        Delora(bert, K)


@pytest.mark.parametrize("option", [{"rank": 0}, {"regularisation": -1}, {"exponents": (1,)}])
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        FeatureDelora(mlp, K, **option)


def test_gradient_checkpointing_is_refused():
    model = bert(K)
    model.bert.encoder.gradient_checkpointing = True
    with pytest.raises(ValueError, match="gradient checkpointing"):
        Delora(lambda _: model, K)
