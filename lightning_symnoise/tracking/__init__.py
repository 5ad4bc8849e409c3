"""What goes to loggers and W&B. Nothing here is public."""

from lightning_symnoise.tracking._curves import crt_curves as crt_curves
from lightning_symnoise.tracking._diagrams import log_diagrams as log_diagrams
from lightning_symnoise.tracking._loggers import log_curves as log_curves
from lightning_symnoise.tracking._loggers import log_dir as log_dir
from lightning_symnoise.tracking._loggers import publish_curves as publish_curves
from lightning_symnoise.tracking._pool_curves import hst_curves as hst_curves
from lightning_symnoise.tracking._publishing import Publisher as Publisher
from lightning_symnoise.tracking._wandb import log_zero_loss as log_zero_loss

__all__: list[str] = []
