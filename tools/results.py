"""Keep a run's evidence in results/, and rebuild the tables from what is kept there.

Usage:
    python tools/results.py keep RUN results/TABLE/ROW/seedN
    python tools/results.py tables
"""

import argparse
import bz2
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from c_afbifpn.atomic import write_file
from c_afbifpn.config_file import load_config
from c_afbifpn.data import load_dataset
from c_afbifpn.data.builtin import ssdd_number
from c_afbifpn.engine.comparison import OtherLabelsError, find_rows, table
from c_afbifpn.engine.evaluation import LABELS, PREDICTIONS, SCORES
from c_afbifpn.engine.run_folder import CONFIG, METRICS
from c_afbifpn.errors import exit_on_error
from c_afbifpn.labels.ssdd import LEAKED
from c_afbifpn.scoring.metrics import Json
from c_afbifpn.weights.shared import portable_settings

RESULTS = Path(__file__).parents[1] / "results"
CURVE_POINTS = 200


def keep(run: Path, target: Path) -> None:
    """The config with its seed, the command, the loss curve and the predictions. No paths."""
    tree: dict[str, Any] = {"VERSION": 2}
    cfg = load_config(run / CONFIG)
    settings = portable_settings(cfg)
    for key, value in settings.items():
        *parents, leaf = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    command = f"# python train_net.py --config-file {target.as_posix()}/{CONFIG} OUTPUT_DIR FOLDER"
    if cfg.MODEL.WEIGHTS and "MODEL.WEIGHTS" not in settings:
        command += " MODEL.WEIGHTS FILE"
    command += "\n" if (run / METRICS).is_file() else " --eval-only\n"
    write_file(target / CONFIG, command + yaml.safe_dump(tree, default_flow_style=None))
    if (run / METRICS).is_file():
        entries = [json.loads(line) for line in (run / METRICS).read_text().splitlines()]
        curve = [f"{e['iteration']},{e['total_loss']:.4f}\n" for e in entries if "total_loss" in e]
        thinned = curve[:: -(-len(curve) // CURVE_POINTS)]
        write_file(target / "loss.csv", "iteration,total_loss\n" + "".join(thinned))
    source = run / "inference" if (run / "inference").is_dir() else run
    write_file(target / SCORES, (source / SCORES).read_bytes())
    for path in source.glob(f"*/{PREDICTIONS}"):
        rounded = [
            {**p, "bbox": [round(x, 5) for x in p["bbox"]], "score": round(p["score"], 7)}
            for p in json.loads(path.read_bytes())
        ]
        content = bz2.compress(json.dumps(rounded).encode())
        write_file(target / path.parent.name / f"{PREDICTIONS}.bz2", content)
        if (labels := path.with_name(LABELS)).is_file():
            write_file(target / path.parent.name / LABELS, labels.read_bytes())


def _parts(dataset: str) -> dict[str, Callable[[Json], bool] | None]:
    if dataset != "ssdd_test":
        return {dataset: None}
    inshore = {record["image_id"] for record in load_dataset("ssdd_test_inshore").records}
    return {
        dataset: None,
        "inshore": lambda image: image["id"] in inshore,
        "offshore": lambda image: image["id"] not in inshore,
        "without the ten leaked images": lambda image: (
            ssdd_number(image["file_name"]) not in LEAKED
        ),
    }


def tables() -> None:
    """Rewrite the text between `<!-- TABLE: ROW ROW ... -->` and `<!-- end -->` in the README."""

    def rebuild(match: re.Match[str]) -> str:
        try:
            rows = find_rows([RESULTS / match[2] / row for row in match[3].split()])
        except OtherLabelsError as error:
            print(f"{match[1]} stays as it is. {error}")
            return match[0]
        dataset = next(iter(rows.values()))[0].dataset
        parts = [f"{title}:\n\n{table(rows, keep=keep)}" for title, keep in _parts(dataset).items()]
        return "\n\n".join([match[1], *parts, "<!-- end -->"])

    page = RESULTS / "README.md"
    text = page.read_text(encoding="utf-8")
    write_file(page, re.sub(r"(<!-- (\w+): (.*?) -->).*?<!-- end -->", rebuild, text, flags=re.S))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("tables")
    keeping = commands.add_parser("keep")
    keeping.add_argument("run", type=Path)
    keeping.add_argument("target", type=Path)
    args = parser.parse_args()
    with exit_on_error():
        keep(args.run, args.target) if args.command == "keep" else tables()


if __name__ == "__main__":
    main()
