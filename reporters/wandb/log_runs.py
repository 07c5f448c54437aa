"""Logs the JSON list of runs on standard input with the wandb client, and prints the last run's location."""

import json
import sys
from pathlib import Path
from typing import Any

import wandb


def log_run(entry: dict[str, Any]) -> str:
    # This process only forwards results, so its console, code, packages and system metrics are not recorded.
    settings = wandb.Settings(
        silent=True,
        console="off",
        disable_git=True,
        save_code=False,
        x_disable_machine_info=True,
        x_disable_meta=True,
        x_disable_stats=True,
        x_save_requirements=False,
    )
    with wandb.init(
        project=entry["project"],
        entity=entry.get("entity"),
        group=entry["group"],
        name=entry["name"],
        job_type=entry["jobType"],
        config=entry["config"],
        settings=settings,
    ) as run:
        for step, metrics in entry["history"]:
            run.log(metrics, step=step)
        for name, table in entry["tables"].items():
            run.log({name: wandb.Table(**table)})
        run.summary.update(entry["summary"])
        return f"offline, in {Path(run.dir).parents[1]}" if run.offline else str(run.url)


locations = [log_run(entry) for entry in json.load(sys.stdin.buffer)]
print(*locations[-1:])
