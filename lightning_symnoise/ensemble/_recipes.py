"""The paper's two pools."""

from collections.abc import Callable

from lightning_symnoise.detectors import AUM, NLS, ConfidentLearning, CoTeaching, DivideMix
from lightning_symnoise.detectors._base import Detector, NetworkFactory, OptimizerFactory, draw_seed

Family = Callable[..., Detector]


def paper_families(substrate: Family | None) -> list[Family]:
    """C.1: the substrate and four other methods, twice each."""
    common = ConfidentLearning, AUM, DivideMix, CoTeaching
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
