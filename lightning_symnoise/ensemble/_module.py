"""The H-Stability Test as a LightningModule."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from lightning_symnoise._builders import (
    SampleProvider,
    Stability,
    checked_rule,
    ensemble_evidence,
    from_ensemble,
    stability,
)
from lightning_symnoise._capture import (
    IndexTap,
    check_checkpoints,
    current_rows,
    evaluating,
    stop_checking,
)
from lightning_symnoise._compat import check, logging_step
from lightning_symnoise._datasets import checked_trusted
from lightning_symnoise._maths import reseed, seeded, sent_to
from lightning_symnoise._state import (
    MAX_ENTROPY,
    MAX_MEMBER_EPOCHS,
    ORIGINS_KEY,
    EnsembleState,
    Member,
    RowIndex,
    refuse_damaged,
)
from lightning_symnoise.detectors import Detector
from lightning_symnoise.ensemble import _recipes
from lightning_symnoise.ensemble._adapters import LightningMember, as_detector
from lightning_symnoise.ensemble._checks import (
    check_first_batch,
    refuse_other_tasks,
    refuse_strategy,
    size_lazy_layers,
)
from lightning_symnoise.ensemble._epochs import close_epoch
from lightning_symnoise.ensemble._members import (
    MemberGroup,
    inputs_of,
    names,
    refuse_sharing,
    split,
    warn_of_twins,
    with_ignore_index,
)
from lightning_symnoise.ensemble._noise_rate import NoiseEstimator
from lightning_symnoise.ensemble._optimizer import Optimizers
from lightning_symnoise.ensemble._outputs import EnsembleOutputs, ExceptionRelay
from lightning_symnoise.ensemble._overflow import OverflowGuard
from lightning_symnoise.ensemble._restoring import restored
from lightning_symnoise.ensemble._same_data import check_same_data
from lightning_symnoise.report import NoiseReport


class HSTEnsemble(LightningModule):
    """Trains independent detectors on one loader, and votes across them.

    Each member stops when its training error has fallen to the noise rate, and the run ends when
    all have stopped.

    Args:
        members: Detectors, or your own ``nn.Module``s and LightningModules.
        noise_rate: The share of wrong labels. By default it is estimated.
        rule: ``"mean"`` and ``"unanimous"`` are the paper's two tests.
        max_entropy: For ``"mean"``: flag only where the entropy of the mean is at most this
            share of log K.
        trusted_classes: Numbers or names of classes whose labels are right wherever they are given.
        features: ``[N, d]`` features for the estimate, or a function of a batch's inputs that
            gives them. By default they come from a member's last hidden layer.
        stopping: ``"paper"`` stops a member only at the noise rate, and there at once. ``"auto"``
            lets its method's own stage end first, and also stops one that memorises or has settled.
        max_member_epochs: Stops a member that has not reached the noise rate by then.
        batched: Whether networks of one architecture run as one computation.
        true_labels: For experiments: adds Theorem 5 and scores to the curves, and nothing else.
        save_report: Whether to save the report beside the logs when ``fit`` ends.
        samples: A function from a training row's id to its image, text or table row. By
            default these are found in the dataset.
        ids: What the report calls each row: "path" for an image's file, the name of a field,
            column or attribute of the dataset, or one id for each training row.
        log_samples: Whether samples may leave this machine, for W&B or a remote log folder.
    """

    def __init__(
        self,
        members: Sequence[nn.Module],
        noise_rate: float | None = None,
        rule: Literal["auto", "mean", "unanimous"] = "auto",
        max_entropy: float = MAX_ENTROPY,
        *,
        trusted_classes: Sequence[int | str] = (),
        features: Tensor | Callable[[Any], Tensor] | None = None,
        stopping: Literal["auto", "paper"] = "auto",
        max_member_epochs: int = MAX_MEMBER_EPOCHS,
        batched: bool = True,
        true_labels: Sequence[int] | Tensor | None = None,
        save_report: bool = True,
        samples: Callable[[Any], Any] | None = None,
        ids: str | Sequence[int] | Sequence[str] | None = None,
        log_samples: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(members, nn.Module) and not isinstance(members, nn.ModuleList):
            raise TypeError("members must be a list, even of one: HSTEnsemble([member]).")
        detectors = [as_detector(member) for member in members]
        if not detectors:
            raise ValueError("An ensemble needs at least one member.")
        if noise_rate is not None and not 0 <= noise_rate < 1:
            raise ValueError(f"noise_rate must be a share from 0 to below 1, not {noise_rate}.")
        if not max_entropy >= 0 or max_member_epochs < 1:
            raise ValueError("max_entropy must be 0 or more, and max_member_epochs 1 or more.")
        if stopping not in ("auto", "paper"):
            raise ValueError(f'stopping must be "auto" or "paper", not {stopping!r}.')
        refuse_sharing(detectors)
        warn_of_twins(detectors)
        self.members = nn.ModuleList(detectors)
        self.true_labels = true_labels
        self._detectors = detectors
        self._state = EnsembleState(
            members=[Member(name) for name in names(detectors)],
            rule=checked_rule(rule),
            max_entropy=float(max_entropy),
            noise_rate=None if noise_rate is None else float(noise_rate),
            estimated=noise_rate is None,
            trusted_classes=checked_trusted(trusted_classes),
            stopping=stopping,
            max_member_epochs=max_member_epochs,
        )
        self._estimator = NoiseEstimator(features)
        self._batched = batched
        self._overflow = OverflowGuard()
        self._provider = SampleProvider(samples, ids)
        self._outputs = EnsembleOutputs(save_report, log_samples)
        self._recipe: dict[str, Any] | None = None
        self._tap: IndexTap | None = None
        self._group: MemberGroup | None = None
        self._drawn: list[int] = []
        self._load = 0
        self._resumed = False
        self._origins: list[Any] = []

    @classmethod
    def from_paper(
        cls,
        network: Callable[[int], nn.Module],
        num_classes: int,
        *,
        substrate: type[Detector] | Callable[..., Detector] | None = None,
        seed: int | None = None,
        optimizer: Callable[[Iterable], Optimizer] | None = None,
        noise_rate: float | None = None,
        rule: Literal["auto", "mean", "unanimous"] = "auto",
        max_entropy: float = MAX_ENTROPY,
        **options: Any,
    ) -> "HSTEnsemble":
        """The ensemble of C.1: two seeds each of a substrate and of four other methods.

        Args:
            network: Builds a fresh network from its number of outputs.
            num_classes: K, the number of classes.
            substrate: A detector class; NLS by default.
            seed: Decides the members' seeds. By default it is drawn from torch's global stream.
            optimizer: Builds a member's optimiser from its parameters; Adam at 0.001 by default.
            noise_rate: The share of wrong labels. By default it is estimated.
            rule: As for `HSTEnsemble`, which also takes any further keywords.
            max_entropy: As for `HSTEnsemble`.
        """
        families = _recipes.paper_families(substrate)
        members = _recipes.build(families, network, num_classes, seed, optimizer)
        ensemble = cls(members, noise_rate, rule, max_entropy, **options)
        ensemble._recipe = {"num_classes": num_classes}
        return ensemble

    @classmethod
    def from_seeds(
        cls,
        network: Callable[[int], nn.Module],
        num_classes: int,
        n: int = 10,
        *,
        substrate: type[Detector] | Callable[..., Detector] | None = None,
        seed: int | None = None,
        optimizer: Callable[[Iterable], Optimizer] | None = None,
        noise_rate: float | None = None,
        rule: Literal["auto", "mean", "unanimous"] = "auto",
        max_entropy: float = MAX_ENTROPY,
        **options: Any,
    ) -> "HSTEnsemble":
        """The ensemble of Table 8: ``n`` seeds of one detector, plain cross-entropy by default.

        The other arguments are those of `from_paper`.
        """
        families = [substrate or Detector] * n
        members = _recipes.build(families, network, num_classes, seed, optimizer)
        ensemble = cls(members, noise_rate, rule, max_entropy, **options)
        ensemble._recipe = {"num_classes": num_classes, "n": n}
        return ensemble

    @classmethod
    def load_from_checkpoint(
        cls, checkpoint_path: Any, *args: Any, **options: Any
    ) -> "HSTEnsemble":
        """A checkpoint holds no code, so say how to build the members again.

        Pass ``members=``, or the ``network=`` (and ``substrate=`` and ``optimizer=``) that
        `from_paper` or `from_seeds` was given.
        """
        if "members" not in options:
            options["members"] = _recipes.rebuild(checkpoint_path, options)
        else:
            refuse_damaged(checkpoint_path)
        return super().load_from_checkpoint(checkpoint_path, *args, **options)

    def report(
        self,
        rule: Literal["auto", "mean", "unanimous"] | None = None,
        max_entropy: float | None = None,
    ) -> NoiseReport:
        """The verdict after the latest epoch, by its own rule unless another is given."""
        probes = self._outputs.probes(self._state)
        report = self._provider.attach(from_ensemble(self._state, rule, max_entropy, probes))
        return NoiseReport(**vars(report))

    def stability(self, true_labels: Sequence[int] | Tensor | None = None) -> Stability:
        """How much members agree and how verdicts settle; with true labels, also Theorem 5."""
        ensemble_evidence(self._state, [])  # says why, if there is nothing to measure
        return stability(self._state, self.true_labels if true_labels is None else true_labels)

    @property
    def report_dir(self) -> str | None:
        """The folder in which this process saved the report when ``fit`` ended, if it did."""
        return self._outputs.report_dir

    @property
    def noise_rate(self) -> float | None:
        """The rate that members stop at: as given, or as estimated, or None until then."""
        return self._state.noise_rate

    @property
    def transition(self) -> Tensor | None:
        """The estimated ``[K, K]`` chances of each given label by true class, if there are any."""
        return self._state.transition

    def forward(self, inputs: Any) -> Tensor:
        """``[B, K]`` logarithms of the members' mean probabilities."""
        pairs = zip(self._detectors, self._state.members, strict=True)
        sound = [detector for detector, member in pairs if member.stopped != "diverged"]
        return _log_mean([detector(inputs) for detector in sound or self._detectors])

    def configure_callbacks(self) -> Sequence[Callback]:
        present = vars(self.trainer)["callbacks"]
        return [] if any(isinstance(one, ExceptionRelay) for one in present) else [ExceptionRelay()]

    def setup(self, stage: str) -> None:
        self.teardown(stage)
        check_checkpoints(self.trainer)
        self._resumed = False
        for detector in self._detectors:
            if isinstance(detector, LightningMember):
                detector.module.trainer = self.trainer
        if stage == "fit":
            check(self.trainer)
            refuse_strategy(self.trainer)
            size_lazy_layers(self.trainer, self._detectors)
            self._tap, self._load, self._group = IndexTap.attach(self.trainer), -1, None

    def teardown(self, stage: str) -> None:
        stop_checking(self.trainer)
        if self._tap is not None:
            self._tap.detach()
        self._tap = self._group = None

    def configure_optimizers(self) -> Optimizer:
        return Optimizers([detector.optimizer() for detector in self._detectors], self._active)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._resumed, self._origins = True, checkpoint.get(ORIGINS_KEY, [])

    def on_train_start(self) -> None:
        assert self._tap is not None
        self._resumed = False
        check_same_data(self.trainer, self._tap, self._state)
        self._outputs.start(self.trainer)
        self._outputs.step = logging_step(self.trainer)
        if not self._active():
            rank_zero_info("HSTEnsemble: every member has stopped, so nothing is left to train.")
        self._stop_if_done()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        assert self._tap is not None
        if self._load != self._tap.loads:
            check_first_batch(self.trainer, self._tap, batch, self._state, self._detectors)
            self._load = self._tap.loads
            self._provider.note(self.trainer, "train")
        if self._state.open_epoch not in (None, self.current_epoch):
            self._close_epoch()  # a resumed run can skip the hook at an epoch's end
        self._state.open_epoch, self._outputs.step = self.current_epoch, logging_step(self.trainer)

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Any] | None:
        assert self._tap is not None
        if batch is None:
            return None
        active, rows = self._active(), current_rows(self._tap)
        self._drawn += rows
        if self._group is None:
            self._group = MemberGroup(
                [self._detectors[p] for p in active], self._batched, training=True
            )
        index = sent_to(torch.as_tensor(rows), self.device)
        moment = batch_idx, self._state.epochs, self.global_rank
        losses, logits = self._idle_losses(), []
        with seeded(0, self.device):
            views = self._group.batches(batch, index, moment)
            for detector, view in zip(self._group.members, views, strict=True):
                reseed(hash((detector.seed, *moment)), self.device)
                losses.append(detector.loss(view))
                if view.logits:
                    logits.append(detector.combine([each.detach() for each in view.logits]))
            watched = _log_mean(logits) if logits else self._predict_in_eval_mode(split(batch)[0])
        return {
            "loss": torch.stack([loss.float() for loss in losses]).sum(),
            "symnoise": {"logits": watched, "labels": split(batch)[1]},
        }

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if scaler is not None and self._overflow.check(scaler, self._state, self._detectors):
            self._group = None

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Each member by itself: one norm for all would couple them."""
        if gradient_clip_val:
            by_value = gradient_clip_algorithm == "value"
            clip = nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_
            for place in self._active():
                clip(self._detectors[place].parameters(), gradient_clip_val)

    def on_train_epoch_end(self) -> None:
        if self._state.open_epoch is not None and self._load != -1:
            self._close_epoch()

    def on_train_end(self) -> None:
        self._outputs.finish(self.trainer, self._state, self.report, interrupted=False)
        if self._state.epochs:
            self._provider.send_to_main(self.trainer, lambda _: self.report())

    def on_fit_end(self) -> None:
        # With nothing left to train, Lightning skips those hooks. The run that made the checkpoint
        # may have been killed before it saved its report.
        if self._resumed:
            self.on_train_start()
            self.on_train_end()

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "val")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluate(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """``[B, K]`` the members' mean probabilities. The batch needs no labels."""
        inputs = inputs_of(batch) if isinstance(batch, Mapping) else batch
        return self(inputs[0] if isinstance(inputs, list | tuple) else inputs).exp()

    def get_extra_state(self) -> dict[str, Any]:
        """Kept with the weights, because only those come back from spawned processes."""
        self._note_drawn()
        return {"pool": self._state.state(), "recipe": self._recipe}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        before = self._state.labels
        self._state, self._recipe = restored(state["pool"], self._state), state["recipe"]
        self._group, self._drawn = None, []
        if before is None or self._state.labels is None or not before.equal(self._state.labels):
            self._provider.clear()
        if self._origins:
            self._provider.load_state(self._origins)
        self._origins = []

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        ids, labels = self._state.ids, self._state.labels
        if ids is not None and labels is not None:
            checkpoint[ORIGINS_KEY] = self._provider.state(
                {("train", 0): (RowIndex.of(ids), labels)}
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_tap": None, "_group": None}

    def _symnoise_break_off(self) -> None:
        self.teardown("fit")
        self._outputs.finish(self.trainer, self._state, self.report, interrupted=True)

    def _active(self) -> list[int]:
        return self._state.active()

    def _idle_losses(self) -> list[Tensor]:
        """Zeros that reach the stopped members' weights, since DDP waits for every gradient."""
        active = self._active()
        if active and self.trainer.world_size == 1:
            return []
        idle = (one for place, one in enumerate(self._detectors) if place not in active)
        return [w.flatten()[:0].sum() for one in idle for w in one.parameters() if w.requires_grad]

    def _predict_in_eval_mode(self, inputs: Any) -> Tensor:
        with evaluating(self.trainer):
            return self(inputs)

    def _evaluate(self, batch: Any, stage: str) -> None:
        inputs, target = split(batch)
        if self.trainer.sanity_checking:  # which comes before the first training batch
            refuse_other_tasks(target)
        logits, labels = self(inputs), with_ignore_index(target)
        if rows := int((labels >= 0).sum()):
            values = {
                f"hst/{stage}_loss": F.nll_loss(logits, labels),
                f"hst/{stage}_accuracy": (logits.argmax(1) == labels).sum() / rows,
            }
            self.log_dict(values, batch_size=rows, sync_dist=True)

    def _note_drawn(self) -> None:
        if self._drawn and self._state.seen is not None:
            self._state.seen = self._state.seen.index_fill(0, torch.as_tensor(self._drawn), True)
        self._drawn = []

    def _close_epoch(self) -> None:
        assert self._tap is not None
        trainer, ensemble = self.trainer, self._state
        epoch, ensemble.open_epoch, self._group = ensemble.open_epoch, None, None
        self._note_drawn()
        if not ensemble.active():
            return
        (optimizers,) = trainer.optimizers
        assert isinstance(optimizers, Optimizers)
        ensemble = ensemble.copy()  # so that an interrupt leaves no epoch half judged
        close_epoch(
            trainer,
            self._tap.loader,
            ensemble,
            self._detectors,
            optimizers.parts,
            self._estimator,
            batched=self._batched,
        )
        self._state = ensemble
        self._outputs.log_curves(trainer, ensemble, self.true_labels, epoch or 0)
        self._stop_if_done()

    def _stop_if_done(self) -> None:
        if not self._active():
            self.trainer.should_stop = True


def _log_mean(logits: Sequence[Tensor]) -> Tensor:
    by_class = torch.stack([each.T for each in logits]).float()  # a short last dimension is slow
    return by_class.softmax(1).mean(0).clamp(min=1e-30).log().T.contiguous()
