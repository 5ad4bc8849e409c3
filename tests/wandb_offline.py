"""Read back what a W&B logger wrote to its offline run."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class OfflineRun:
    files: Path
    history: list[dict]
    config: dict
    summary: dict  # what was set there directly
    metrics: dict[str, dict]  # as they were defined, by name
    artifacts: dict[str, dict[str, Path]]  # the staged copy of each file, by artifact

    def series(self, key: str) -> list[tuple[int, float]]:
        """Each value of a curve, after the Trainer's step at which it was logged."""
        return [(row["trainer/global_step"], row[key]) for row in self.history if key in row]

    def tables(self, key: str) -> list[list[dict]]:
        """The rows of each table that was logged under a key, from the files that W&B shows."""
        paths = [self.files / path for _, path in self.series(f"{key}.path")]
        tables = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
        return [[dict(zip(t["columns"], row, strict=True)) for row in t["data"]] for t in tables]


def finish_and_read(logger) -> OfflineRun:
    """End a ``WandbLogger``'s run and parse it. W&B's only reader is its command line."""
    files = Path(logger.experiment.dir)
    logger.experiment.finish()
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(files.parent)]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    history, config, summary, metrics, artifacts = [], {}, {}, {}, {}
    for record in map(json.loads, lines):
        if record["type"] == "history":
            history.append(record["history"]["item"])
        elif record["type"] == "config":
            config.update(record["config"].get("update", {}))
        elif record["type"] == "summary":
            summary.update(record["summary"].get("update", {}))
        elif record["type"] == "metric":
            metrics[record["metric"].get("name")] = record["metric"]
        elif record["type"] == "artifact":
            entries = record["artifact"]["manifest"]["contents"]
            staged = {one["path"]: Path(one["local_path"]) for one in entries}
            artifacts[record["artifact"]["name"]] = staged
    return OfflineRun(files, history, config, summary, metrics, artifacts)
