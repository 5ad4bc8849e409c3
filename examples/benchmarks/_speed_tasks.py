"""What CRTCallback costs where targets have parts: training time, and the size of its state."""

import io
from collections.abc import Callable, Iterator
from functools import partial

import torch
from _timing import Figure, Model, run, seconds, time_hooks
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback
from lightning_symnoise._state import EpochPredictions, History, HistorySettings, RowIndex
from lightning_symnoise._tasks import MultiLabel, Pixels, Task, Tokens, Units

EPOCHS, CLASSES, TAGS, WORDS = 5, 20, 9, 5_000


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_block, (3, *widths), widths))
        pairs = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.up = nn.ModuleList(_block(wide + narrow, narrow) for wide, narrow in pairs)
        self.head = nn.Conv2d(widths[0], CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([F.interpolate(x, scale_factor=2), skip], 1))
        return self.head(x)


def _block(inputs: int, outputs: int) -> nn.Module:
    def layers(width: int) -> list[nn.Module]:
        return [nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(*layers(inputs), *layers(outputs))


class Tagger(Model):
    def __init__(self) -> None:
        from transformers import BertConfig, BertForTokenClassification

        sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4}
        config = BertConfig(vocab_size=WORDS, num_hidden_layers=4, num_labels=TAGS, **sizes)
        super().__init__(BertForTokenClassification(config))

    def training_step(self, batch: list[Tensor], _: int) -> Tensor:
        return self.network(batch[0], labels=batch[1]).loss


def task_overhead(size: float, _: int) -> Iterator[Figure]:
    return tasks_on("cpu", size)


def tasks_on(device: str, size: float) -> Iterator[Figure]:
    size *= 10 if device == "cuda" else 1
    masks = torch.randint(CLASSES, (max(round(500 * size), 4), 4, 4)).kron(torch.ones(1, 16, 16))
    images = torch.randn(len(masks), 3, 64, 64) + masks[:, None]
    words = torch.randint(WORDS, (max(round(1_500 * size), 4), 32))
    cases = {
        "U-Net on 64 by 64 pixels": (Model(UNet()), TensorDataset(images, masks.long())),
        "4-layer BERT on 32 tokens": (Tagger(), TensorDataset(words, words % TAGS)),
    }
    for name, (module, data) in cases.items():
        loader, crt = DataLoader(data, 16, shuffle=True), CRTCallback()
        inside, at_the_end = time_hooks(crt), []
        crt.on_train_end = partial(_timed, crt.on_train_end, at_the_end)
        whole = run(module, loader, EPOCHS, device, crt)
        if crt.report_dir is None:
            raise RuntimeError("The watched run saved no report.")
        what = f"`CRTCallback`, {name}" + " on a GPU" * (device == "cuda")
        yield Figure(what, "The same run outside its hooks", whole, whole - sum(inside))
        what, own = f"{what}, until the report is made", whole - sum(at_the_end)
        yield Figure(what, "The same run outside its hooks", own, whole - sum(inside))


def _timed(hook: Callable[..., None], found: list[float], *arguments: object) -> None:
    found.append(seconds(partial(hook, *arguments)))


def state_sizes(size: float, _: int) -> Iterator[Figure]:
    """One batch of random predictions stands for all rows: the size depends only on its shape."""
    masks = torch.randint(CLASSES, (4, 512, 512))
    tags = torch.zeros(50, 5_000).scatter_(1, torch.randint(5_000, (50, 5)), 1)
    cases = {
        "images of 512 by 512, each with all 20 classes": (Pixels(CLASSES), masks, 100_000),
        "sentences of 32 tokens": (Tokens(TAGS), torch.randint(TAGS, (50, 32)), 1_000_000),
        "rows with 5 of 5,000 tags": (MultiLabel(5_000), tags, 1_000_000),
    }
    for name, (task, target, rows) in cases.items():
        batches = max(round(rows * size / len(target)), 1)
        what = f"State for {batches * len(target):,} {name}"
        yield Figure(what, "Our limit", _megabytes(task, target, batches), 1_000, "MB")


def _megabytes(task: Task, target: Tensor, batches: int) -> float:
    rows, shape = batches * len(target), list(target.shape)
    if not isinstance(task, MultiLabel):
        shape.insert(1 if isinstance(task, Pixels) else 2, task.width)
    history = History(RowIndex.of(torch.arange(rows)), task.width, HistorySettings(64, None), task)
    for epoch in range(3):
        one = task.observe(torch.randn(shape), target).units()
        starts = torch.arange(0, rows, len(target)).int().repeat_interleave(len(one.rows))
        units = Units(*(column.repeat(batches) for column in one))
        units, none = units._replace(rows=units.rows + starts), torch.zeros(rows)
        columns = none.long(), none.int() + 1, none.half(), none
        history.add(epoch, EpochPredictions(torch.arange(rows), None, *columns, units=units))
    torch.save(history.state(), file := io.BytesIO())
    return file.tell() / 1e6
