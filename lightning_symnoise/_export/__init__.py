"""A report as text, CSV, a DataFrame or a plot."""

from lightning_symnoise._export.csv import write_csv
from lightning_symnoise._export.notebook import summary_html, to_pandas
from lightning_symnoise._export.plots import plot_confusion, plot_findings, plot_suspects
from lightning_symnoise._export.summary import headline, looks_clean, rate_range, summarise
