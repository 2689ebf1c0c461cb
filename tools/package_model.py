"""Turn a run into the files that ship in the package.

Usage: python -m tools.package_model RUN NAME [--threshold T]

The weights are stored in float16, and are scored in that form. A ship model also gets its two ONNX
files. INT8 is calibrated on training images, and its cost is measured on the validation sets.
"""

import argparse
import logging
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from c_afbifpn.atomic import write_file
from c_afbifpn.data import load_dataset
from c_afbifpn.engine import export
from c_afbifpn.engine.evaluation import evaluate
from c_afbifpn.inference.sources import TRAINED
from c_afbifpn.runtime import tune_process
from c_afbifpn.weights import read_weights, write_shared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("name")
    parser.add_argument("--threshold", type=float, help="if the run trained on its validation set")
    args = parser.parse_args()
    tune_process()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("c_afbifpn").setLevel(logging.INFO)
    weights = read_weights(args.run / "model.safetensors")
    cfg = weights.config()
    # A norm's variance can be too small for float16, and vectors take little room.
    state = {key: x.half() if x.ndim > 1 else x for key, x in weights.state.items()}
    held_out = list(map(load_dataset, cfg.DATASETS.TEST))
    with tempfile.TemporaryDirectory() as scratch:
        scores, threshold = evaluate(cfg, state, held_out, Path(scratch))
    threshold = args.threshold or threshold or weights.threshold
    weights = replace(weights, state=state, scores=scores, threshold=threshold)
    if weights.measures_hulls:
        train = list(map(load_dataset, cfg.DATASETS.TRAIN))
        exact = export.float_graph(weights)
        images = export.model_inputs(weights, train, export.CALIBRATION_IMAGES)
        graphs = [
            export.with_half_weights(g) for g in (exact, export.int8_graph(weights, exact, images))
        ]
        before, after = (export.average_precision(weights, graph, held_out) for graph in graphs)
        print(f"Validation AP: {before:.2f} in float32, {after:.2f} in INT8")
        if before - after >= export.MAX_INT8_COST:
            sys.exit("INT8 costs too much to be the default.")
        weights.int8 = True
        for suffix, graph in zip((".onnx", ".int8.onnx"), graphs, strict=True):
            write_file(TRAINED / f"{args.name}{suffix}", graph)
    write_shared(weights, TRAINED / f"{args.name}.safetensors")


if __name__ == "__main__":
    main()
