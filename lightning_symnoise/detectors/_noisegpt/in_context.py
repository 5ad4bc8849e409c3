"""What NoiseGPT (Wang et al., 2024) does with answers, whatever gives them."""

import torch
from torch import Tensor

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory
from lightning_symnoise._maths import rank_within
from lightning_symnoise.detectors._losses import mean_where, row_losses
from lightning_symnoise.detectors._stages import Staged
from lightning_symnoise.detectors._types import Batch, Detection, Sweep

_LEAST_DEVIATION = 0.01  # answers that all but agree would make any difference look large
_SHARE = 0.5
_CANDIDATES = 3
_RELABEL_MARGIN = 1.0
_DROPPED = -100


def discrepancy(answers: Tensor) -> Tensor:
    """``[B]`` ICDs of ``[B, 1 + n]`` answers: for each sample, and then for its perturbations."""
    perturbed = answers[:, 1:]
    return (answers[:, 0] - perturbed.mean(1)) / perturbed.std(1).clamp(min=_LEAST_DEVIATION)


def mix(samples: Tensor, hosts: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """``[n, T, ...]`` hosts with the samples' values at T/2 positions, drawn with replacement."""
    count, length = hosts.shape[:2]
    places = torch.randint(length, (count, max(1, int(_SHARE * length))), generator=generator)
    taken = torch.zeros(count, length, dtype=torch.bool).scatter_(1, places, True)
    return torch.where(
        taken.view(count, length, *[1] * (hosts.ndim - 2)).to(hosts.device), samples, hosts
    )


class InContext(Staged):
    """Warms up, picks exemplars, has each label judged once, and trains on the outcome."""

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        seed: int | None,
        optimizer: OptimizerFactory | None,
        per_class: int,
        perturbations: int,
        threshold: float,
    ) -> None:
        if per_class < 1:
            raise ValueError(f"per_class must be 1 or more, not {per_class}.")
        if perturbations < 2:
            raise ValueError(f"perturbations must be 2 or more, not {perturbations}.")
        super().__init__(network, num_classes, seed=seed, optimizer=optimizer)
        self._per_class, self._perturbations, self._threshold = per_class, perturbations, threshold
        self._shortlist: list[Tensor] = []

    def _samples(self, batch: Batch) -> Tensor:
        """What is asked about, for each row."""
        raise NotImplementedError

    def _answers(self, samples: Tensor, classes: Tensor) -> Tensor:
        """``[B, 1 + n]`` the chance that each sample is of its class, and each perturbation."""
        raise NotImplementedError

    def _distrust(self, batch: Batch) -> Tensor:
        """``[B]`` lowest for the rows that make the best exemplars."""
        return row_losses(batch.logits[0], batch.labels)

    def _adopt(self, samples: Tensor, labels: Tensor) -> None:
        """Keep the exemplars, which come with the most trusted first."""
        self.state.update(exemplars=samples, exemplar_labels=labels)

    def start(self, rows: int) -> None:
        super().start(rows)
        self.state.update(
            asked=torch.zeros(rows, dtype=torch.bool),
            q=torch.zeros(rows).float(),
            icd=torch.zeros(rows).float(),
            targets=torch.full((rows,), _DROPPED),
        )

    def loss(self, batch: Batch) -> Tensor:
        asked, targets = self.state["asked"][batch.index], self.state["targets"][batch.index]
        labels = torch.where(asked, targets, batch.labels)
        return mean_where(row_losses(batch.logits[0], labels), labels >= 0)

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        samples = self._samples(batch)
        if not self._warm:
            distrust = self._distrust(batch)
            self._note(batch, samples, distrust)
            return {"distrust": distrust}
        verdicts = batch.labels.new_full((len(samples), 3), torch.nan, dtype=torch.float32)
        if (due := (batch.labels >= 0) & ~self.state["asked"][batch.index]).any():
            with torch.autocast(due.device.type, enabled=False):
                verdicts[due] = self._judge(samples[due], batch.labels[due], batch.logits[0][due])
        return {"verdicts": verdicts}

    def end_epoch(self, sweep: Sweep) -> None:
        if self._warm:
            q, icd, targets = sweep.measured["verdicts"].unbind(1)
            new = icd.isfinite() & (sweep.labels >= 0)
            self.state["asked"] = self.state["asked"] | new
            for key, value in {"q": q, "icd": icd, "targets": targets.long()}.items():
                self.state[key] = torch.where(new, value, self.state[key])
            self._advance(sweep)
            self._slow_down(sweep.optimizer)
        else:
            # A perturbation needs an exemplar of another class.
            self._advance(sweep, ready=len(sweep.labels[sweep.labels >= 0].unique()) > 1)
            if self._warm:
                self._choose_exemplars(sweep)
        self._shortlist = []

    def detect(self, sweep: Sweep) -> Detection:
        asked, icd, targets = (self.state[key] for key in ("asked", "icd", "targets"))
        if not asked.any():
            return super().detect(sweep)
        # The classifier may be slow to follow a verdict, so the verdict is half of the prediction.
        decided, classes = targets[:, None] >= 0, sweep.classes.clone()
        unlisted = decided[:, 0] & (classes != targets[:, None]).all(1)
        classes[unlisted, -1] = targets[unlisted]
        halves = (sweep.probabilities + (classes == targets[:, None])) / 2
        chances, order = halves.where(decided, sweep.probabilities).sort(dim=1, descending=True)
        below = self._threshold - icd
        return Detection(
            flagged=asked & (below > 0),
            score=asked * (1 + below / (1 + below.abs())) / 2,
            classes=classes.gather(1, order),
            probabilities=chances,
        )

    def _judge(self, samples: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
        """``[B, 3]`` each label's q and ICD, and the class to train on."""
        answers = self._answers(samples, labels)
        icd = discrepancy(answers)
        flagged = icd < self._threshold
        targets = labels.masked_fill(flagged, _DROPPED)
        best = torch.full_like(icd, self._threshold + _RELABEL_MARGIN)
        for candidates in logits.topk(min(_CANDIDATES, self.num_classes)).indices.T.flip(0):
            rows = (flagged & (candidates != labels)).nonzero()[:, 0]
            if len(rows):
                found = discrepancy(self._answers(samples[rows], candidates[rows]))
                better = found >= best[rows]
                rows = rows[better]
                best[rows], targets[rows] = found[better], candidates[rows]
        return torch.stack([answers[:, 0], icd, targets.to(icd)], 1)

    def _note(self, batch: Batch, samples: Tensor, distrust: Tensor) -> None:
        """Hold on to the best samples so far, since a sweep has none and any may be the last."""
        columns = [batch.index, batch.labels, distrust, samples]
        if self._shortlist and batch.number:
            columns = [torch.cat(pair) for pair in zip(self._shortlist, columns, strict=True)]
        kept = (columns[1] >= 0) & (rank_within(columns[1], columns[2]) < self._per_class)
        self._shortlist = [column[kept] for column in columns]

    def _choose_exemplars(self, sweep: Sweep) -> None:
        labels, distrust = sweep.labels, sweep.measured["distrust"]
        # The worse half of a small class would bring its wrong labels along.
        sizes = labels[labels >= 0].bincount(minlength=self.num_classes)
        room = (sizes // 2).clamp(1, self._per_class)[labels.clamp(min=0)]
        rows = ((labels >= 0) & (rank_within(labels, distrust) < room)).nonzero()[:, 0]
        rows = rows[distrust[rows].argsort(stable=True)]
        places = torch.full_like(labels, -1)
        places[rows] = torch.arange(len(rows), device=rows.device)
        index, *_, samples = self._shortlist
        held = places[index] >= 0  # each process saw its own share of the rows
        chosen = samples.new_zeros(len(rows), *samples.shape[1:])
        chosen[places[index][held]] = samples[held]
        self._adopt(sweep.total(chosen), labels[rows])
