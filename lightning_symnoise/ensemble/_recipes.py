"""The paper's two ensembles."""

import warnings
from collections.abc import Callable
from typing import Any

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory
from lightning_symnoise._maths import draw_seed
from lightning_symnoise._state import read_checkpoint, saved_ensemble
from lightning_symnoise.detectors import (
    AUM,
    NLS,
    ConfidentLearning,
    CoTeaching,
    Delora,
    Detector,
    DivideMix,
)

Family = Callable[..., Detector]


def paper_families(substrate: Family | None) -> list[Family]:
    """C.1: the substrate and four other methods, twice each."""
    common: list[Family] = [ConfidentLearning, AUM, DivideMix, CoTeaching]
    kind = getattr(substrate, "func", substrate)  # a partial holds its class there
    if isinstance(kind, type) and issubclass(kind, Delora):
        warnings.warn(
            "Delora's ensemble leaves out DivideMix, which can't blend token ids, so it has 8 "
            "members.",
            stacklevel=3,
        )
        common.remove(DivideMix)
    return [family for family in (substrate or NLS, *common) for _ in range(2)]


def build(
    families: list[Family],
    network: NetworkFactory,
    num_classes: int,
    seed: int | None,
    optimizer: OptimizerFactory | None,
) -> list[Detector]:
    base = draw_seed() if seed is None else seed
    options = {} if optimizer is None else {"optimizer": optimizer}
    return [
        family(network, num_classes, seed=hash((base, place)) % 2**31, **options)
        for place, family in enumerate(families)
    ]


def rebuild(path: Any, options: dict[str, Any]) -> list[Detector]:
    """Fresh members for a checkpoint's ensemble. The keywords that it uses leave ``options``."""
    saved = saved_ensemble(read_checkpoint(path))
    if not saved:
        raise ValueError(f"{path} is not the checkpoint of an HSTEnsemble.")
    recipe = saved["recipe"]
    if recipe is None or "network" not in options:
        way = "members=[...]" if recipe is None else "network=..."
        raise TypeError(
            f"A checkpoint holds no code: call load_from_checkpoint(path, {way}). For the "
            "report alone, use NoiseReport.from_checkpoint(path)."
        )
    substrate, n = options.pop("substrate", None), options.pop("n", recipe.get("n"))
    return build(
        paper_families(substrate) if n is None else [substrate or Detector] * n,
        options.pop("network"),
        options.pop("num_classes", recipe["num_classes"]),
        options.pop("seed", None),
        options.pop("optimizer", None),
    )
