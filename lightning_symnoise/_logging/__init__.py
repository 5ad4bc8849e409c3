"""What goes to loggers, to W&B and to the folder beside the logs."""

from lightning_symnoise._logging.curves import crt_curves, hst_curves, report_curves
from lightning_symnoise._logging.diagrams import log_diagrams
from lightning_symnoise._logging.files import save_bytes
from lightning_symnoise._logging.loggers import log_dir, publish_curves
from lightning_symnoise._logging.publishing import Publisher
from lightning_symnoise._logging.wandb import log_zero_loss
