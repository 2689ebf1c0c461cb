"""Turn a ship_lite run into the file that ships in the package.

Usage: python -m tools.package_ship_lite HELD_OUT_RUN FINAL_RUN

The weights are the final run's, in float16, and are scored again in that form. The threshold comes
from a run that never saw ssdd_val and was scored on it, which may be one that results/ keeps.
"""

import logging
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.mosaic import assemble, average_precision, read_chips
from c_afbifpn import Detector
from c_afbifpn.data import load_dataset
from c_afbifpn.engine.comparison import Run
from c_afbifpn.engine.evaluation import evaluate
from c_afbifpn.engine.metrics import best_threshold
from c_afbifpn.runtime import tune_process
from c_afbifpn.weights import read_weights, write_shared
from c_afbifpn.weights.sources import TRAINED

MAX_INT8_COST = 1.0


def main() -> None:
    tune_process()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("c_afbifpn").setLevel(logging.INFO)
    held_out = Run(Path(sys.argv[1]), "ssdd_val")
    threshold = best_threshold(held_out.truth, held_out.predictions)
    if threshold is None:
        sys.exit(f"{held_out.path} found no ship in ssdd_val.")
    final = read_weights(Path(sys.argv[2], "model.safetensors"))
    scene = [assemble(read_chips(load_dataset("ssdd_val")))]
    exact, rounded = (
        average_precision(Detector(final, 0.01, engine=engine), scene, "uint8")
        for engine in ("openvino", "openvino-int8")
    )
    print(f"AP on a scene of ssdd_val: {exact:.2f} in float32, {rounded:.2f} in INT8")
    # A frozen norm's variance can be too small for float16, and vectors take little room.
    state = {key: x.half() if x.ndim > 1 else x for key, x in final.state.items()}
    names = ("ssdd_test", "ssdd_test_inshore", "ssdd_test_offshore")
    with tempfile.TemporaryDirectory() as scratch:
        scores, _ = evaluate(final.config(), state, list(map(load_dataset, names)), Path(scratch))
    int8 = exact - rounded < MAX_INT8_COST
    shipped = replace(final, state=state, threshold=threshold, scores=scores, int8=int8)
    write_shared(shipped, TRAINED / "ship_lite.safetensors")


if __name__ == "__main__":
    main()
