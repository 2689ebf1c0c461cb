"""Turn the two ship_lite runs into the file that ships in the package.

Usage: python -m tools.package_ship_lite FIRST_RUN FINAL_RUN

The first run never saw ssdd_val, so the threshold and the check of INT8 come from it. The weights
are the final run's, in float16, and are scored again in that form.
"""

import logging
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.mosaic import assemble, average_precision, read_chips
from c_afbifpn import Detector, model_zoo
from c_afbifpn.data import load_dataset
from c_afbifpn.engine.evaluation import evaluate
from c_afbifpn.runtime import tune_process
from c_afbifpn.weights import read_weights, write_shared
from c_afbifpn.weights.shared import portable_settings
from c_afbifpn.weights.sources import TRAINED

MAX_INT8_COST = 1.0


def main() -> None:
    tune_process()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("c_afbifpn").setLevel(logging.INFO)
    first, final = (read_weights(Path(run, "model.safetensors")) for run in sys.argv[1:])
    cfg = model_zoo.get_config("SSDD/ship_lite_final.yaml")
    cfg.SEED = final.config().SEED
    scene = [assemble(read_chips(load_dataset("ssdd_val")))]
    exact, rounded = (
        average_precision(Detector(first, 0.01, engine=engine), scene, "uint8")
        for engine in ("openvino", "openvino-int8")
    )
    print(f"AP on a scene of ssdd_val: {exact:.2f} in float32, {rounded:.2f} in INT8")
    # A frozen norm's variance can be too small for float16, and vectors take little room.
    state = {key: x.half() if x.ndim > 1 else x for key, x in final.state.items()}
    names = ("ssdd_test", "ssdd_test_inshore", "ssdd_test_offshore")
    with tempfile.TemporaryDirectory() as scratch:
        scores, _ = evaluate(cfg, state, list(map(load_dataset, names)), Path(scratch))
    shipped = replace(
        final,
        state=state,
        settings=portable_settings(cfg),
        threshold=first.threshold,
        scores=scores,
        int8=exact - rounded < MAX_INT8_COST,
    )
    write_shared(shipped, TRAINED / "ship_lite.safetensors")


if __name__ == "__main__":
    main()
