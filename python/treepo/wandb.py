"""Logs a run of `treepo train` to Weights & Biases. It reads JSON lines: the run, then each step's metrics."""

import json
import sys
import uuid
from pathlib import Path

import wandb
import yaml


def main() -> None:
    about = json.loads(sys.stdin.readline())
    kept = Path(about["folder"], "wandb_id")
    if not (about["resume"] and kept.exists()):
        kept.write_text(uuid.uuid4().hex)
    with wandb.init(
        project=about["project"],
        name=about["name"],
        dir=about["folder"],
        config=yaml.safe_load(about["config"]),
        id=kept.read_text(),
        resume="allow",
    ) as run:
        # A resumed run repeats the steps after its checkpoint, which wandb's own counter would refuse.
        run.define_metric("*", step_metric="step")
        for line in sys.stdin:
            run.log(json.loads(line))


if __name__ == "__main__":
    main()
