"""Train a run of the random benchmark by each entry point, and return what that route recorded."""

from functools import partial
from typing import Any

import lightning as L
import numpy as np
import torch
from _random_data import Rows
from _random_runs import Run
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor, nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, WeightedRandomSampler

from lightning_symnoise import CRTCallback, HSTEnsemble
from lightning_symnoise._audit.api import predict
from lightning_symnoise._builders import final_probes
from lightning_symnoise._neighbours import numbered, survey
from lightning_symnoise._scoring import Predictions
from lightning_symnoise._state import Features, Sketch
from lightning_symnoise.data import _rows

ENCODER, _TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 32
_NARROW = 32
FILTERS = ("prune_by_noise_rate", "prune_by_class", "both", "confident_learning")
RANKINGS = ("self_confidence", "normalized_margin")


class TopLayer(nn.Module):
    """The encoder's last layer, mean-pooled. Its input is the frozen layers' output."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer.train()

    def forward(self, states: Tensor) -> Tensor:
        padding = (states == 0).all(2)
        output = self.layer(states, -1e4 * padding[:, None, None].float())
        output = output[0] if isinstance(output, tuple) else output
        return (output * ~padding[..., None]).sum(1) / (~padding).sum(1, keepdim=True)


def _encoder() -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained(ENCODER)


@torch.no_grad()
def _frozen_states(texts: list[str]) -> Tensor:
    from transformers import AutoTokenizer

    model, tokenizer = _encoder(), AutoTokenizer.from_pretrained(ENCODER)
    del model.encoder.layer[-1]
    tokens = tokenizer(
        texts, padding="max_length", truncation=True, max_length=_TOKENS, return_tensors="pt"
    )
    return model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]


def network(run: Run, shape: torch.Size, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    width = shape.numel()
    if run.network == "encoder":
        layers, width = [TopLayer(_encoder().encoder.layer[-1])], shape[-1]
    elif run.network == "cnn":
        for before, after in ((shape[0], 16), (16, 32)):
            stride = 2 if shape[-1] > 8 else 1
            layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]
        layers, width = [*layers, nn.AdaptiveAvgPool2d(4)], 32 * 16
    layers.append(nn.Flatten())
    for hidden in {"mlp": run.hidden, "cnn": run.hidden[1:]}.get(run.network, ()):
        layers += [nn.Linear(width, hidden), *[nn.BatchNorm1d(hidden)] * run.batch_norm, nn.ReLU()]
        layers, width = [*layers, nn.Dropout(run.dropout)], hidden
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def optimizer(run: Run, parameters: Any) -> torch.optim.Optimizer:
    kinds = {
        "adam": partial(torch.optim.Adam, fused=True),
        "adamw": partial(torch.optim.AdamW, fused=True),
        "sgd": partial(torch.optim.SGD, momentum=0.9),
    }
    return kinds[run.optimizer](parameters, lr=run.learning_rate, weight_decay=run.weight_decay)


class Module(L.LightningModule):
    def __init__(self, run: Run, shape: torch.Size, class_weights: Tensor) -> None:
        super().__init__()
        self.run, self.network = run, network(run, shape, len(class_weights))
        weights = class_weights if run.balance == "weights" else None
        self.loss = nn.CrossEntropyLoss(weights, label_smoothing=run.smoothing)

    def on_train_epoch_start(self) -> None:
        frozen_epochs = int(self.run.unfreeze * self.run.epochs)
        self.network[:-1].requires_grad_(self.current_epoch >= frozen_epochs)

    def training_step(self, batch: list[Tensor], _: int) -> Tensor:
        inputs, labels = batch
        if self.run.augment and self.run.network == "cnn":
            reach = inputs.shape[-1] // 8
            inputs = inputs.roll(torch.randint(-reach, reach + 1, (2,)).tolist(), (2, 3))
        if self.run.augment and self.run.network != "encoder":
            inputs = inputs + 0.2 * inputs.std() * torch.randn_like(inputs)
        return self.loss(self.network(inputs), labels)

    def validation_step(self, batch: list[Tensor], _: int) -> None:
        self.log("val_loss", self.loss(self.network(batch[0]), batch[1]))

    def configure_optimizers(self) -> Any:
        made = optimizer(self.run, self.parameters())
        steps = self.trainer.estimated_stepping_batches
        schedules = {
            "constant": partial(lr_scheduler.ConstantLR, factor=1.0),
            "cosine": partial(lr_scheduler.CosineAnnealingLR, T_max=steps),
            "step": partial(lr_scheduler.StepLR, step_size=max(steps // 3, 1), gamma=0.2),
            "one-cycle": partial(
                lr_scheduler.OneCycleLR, max_lr=self.run.learning_rate, total_steps=steps + 4
            ),
        }
        return [made], [{"scheduler": schedules[self.run.schedule](made), "interval": "step"}]


def _loader(run: Run, rows: Rows, **options: Any) -> DataLoader:
    inputs = _frozen_states(rows.texts) if run.network == "encoder" else rows.inputs
    data = _rows.Rows(inputs, rows.labels, [str(one) for one in range(rows.num_classes)])
    return DataLoader(data, collate_fn=_rows.collate, **options)


def _training_loader(run: Run, rows: Rows) -> DataLoader:
    count = len(rows.labels)
    options: dict[str, Any] = {"shuffle": True}
    if run.balance == "sampler":
        options = {"sampler": WeightedRandomSampler(_class_weights(rows)[rows.labels], count)}
    # Batch norm cannot take a last batch of one.
    options["drop_last"] = count % run.batch_size == 1
    return _loader(run, rows, batch_size=run.batch_size, **options)


def _class_weights(rows: Rows) -> Tensor:
    return 1 / rows.labels.bincount(minlength=rows.num_classes).clamp(min=1)


def _trainer(epochs: int, callbacks: list[L.Callback]) -> L.Trainer:
    return L.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=callbacks,
        logger=False,
        num_sanity_val_steps=0,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


class _WithoutCurves(CRTCallback):
    """There is no logger, and a cached record should not depend on the rule that scores it."""

    def _log_curves(self, *_: Any, **__: Any) -> None:
        pass


def _plain(models: list[Predictions]) -> list[tuple[Tensor, ...]]:
    return [(*top, own) for top, own in models]


def callback(run: Run, rows: Rows, validation: Rows) -> dict[str, Any]:
    loader, crt = _training_loader(run, rows), _WithoutCurves(save_report=False)
    module = Module(run, loader.dataset.stored.shape[1:], _class_weights(rows))
    callbacks = [crt, *[EarlyStopping("val_loss", patience=3)] * run.early_stopping]
    checks = _loader(run, validation, batch_size=512) if run.validation else []
    _trainer(run.epochs, callbacks).fit(module, loader, checks)
    history = crt._run.usable_history()
    # Half a million rows keep only so many features, which no run here is large enough to meet.
    kept, narrow = history.features, None
    if kept is not None and kept.values.shape[1] > 2 * _NARROW:
        narrow = Features(Sketch(_NARROW).compact(kept.values), kept.counts)
    probes = (_plain(final_probes(one, history.labels, rows.num_classes)) for one in (kept, narrow))
    return {"state": crt.state_dict(), "probes": next(probes), "narrow_probes": next(probes)}


def pool(run: Run, rows: Rows, _: Rows) -> dict[str, Any]:
    ensemble = HSTEnsemble.from_seeds(
        partial(network, run, rows.inputs.shape[1:]),
        rows.num_classes,
        n=3,
        optimizer=partial(optimizer, run),
        save_report=False,
    )
    _trainer(run.epochs, []).fit(ensemble, _training_loader(run, rows))
    found = ensemble._state
    return {
        "state": found.state(),
        "probes": _plain(final_probes(found.features, found.labels, rows.num_classes)),
    }


def audit(run: Run, rows: Rows, _: Rows) -> list[tuple[Tensor, ...]]:
    features = rows.inputs.flatten(1)
    leaders = survey(features, rows.labels).leaders
    return _plain(
        predict(features, rows.labels, numbered(leaders), run.seed, False, "auto", leaders)
    )


def linear(run: Run, rows: Rows, _: Rows) -> dict[str, Any]:
    """Probabilities, and what cleanlab makes of them with each filter and each ranking."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    probabilities = _tuned_linear(run, rows)
    given = rows.labels.numpy(), probabilities.numpy()
    flags = [find_label_issues(*given, filter_by=one, n_jobs=1) for one in FILTERS]
    scores = [-get_label_quality_scores(*given, method=one) for one in RANKINGS]
    found = {"flags": torch.tensor(np.stack(flags)), "scores": torch.tensor(np.stack(scores))}
    return {"probabilities": probabilities, **found}


def _tuned_linear(run: Run, rows: Rows) -> Tensor:
    """Five folds of a logistic regression, tuned by held-out loss."""
    from sklearn.linear_model import LogisticRegression

    x, y = rows.inputs.flatten(1).numpy(), rows.labels.numpy()
    x = (x - x.mean(0)) / max((x - x.mean(0)).std(), 1e-9)
    order = np.lexsort([np.random.default_rng(run.seed).random(len(y)), y])
    folds = order.argsort() % 5  # stratified, however small a class is
    models = [LogisticRegression(warm_start=True, tol=1e-3) for _ in range(folds.max() + 1)]
    best, lowest = None, np.inf
    for strength in np.logspace(-3, 1.5, 7):
        found = np.full((len(y), rows.num_classes), 1e-6, np.float32)
        for fold, model in enumerate(models):
            out, present = folds == fold, np.unique(y[folds != fold])
            found[np.ix_(out, present)] = 1.0
            if len(present) > 1:
                model.set_params(C=strength).fit(x[~out], y[~out])
                found[np.ix_(out, present)] = model.predict_proba(x[out]) + 1e-9
        if (loss := -np.log(found[np.arange(len(y)), y]).mean()) > lowest:
            break
        best, lowest = found, loss
    return torch.from_numpy(best / best.sum(1, keepdims=True))
