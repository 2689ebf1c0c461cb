"""Times the real `train_net.py`, with its loader and its evaluator, on generated chips.

Usage: python -m benchmarks.training
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from c_afbifpn.scenes.synthetic import write_chips

from .networks import OURS, RCNN, STOCK
from .timing import report

STEPS, TEST_IMAGES = 20, 16


def main() -> None:
    configs = {name: path for name, (path, *_) in OURS.items()}
    configs[RCNN] = str(STOCK / "faster_rcnn_R_50_FPN_1x.yaml")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        write_chips(Path(scratch), {"train": 2 * STEPS, "test": TEST_IMAGES}, 352, 512)
        for i, (name, config) in enumerate(configs.items()):
            options = {
                "DATASETS.TRAIN": f"{scratch}:train",
                "DATASETS.TEST": f"{scratch}:test",
                "OUTPUT_DIR": f"{scratch}/run{i}",
                "SOLVER.MAX_ITER": STEPS,
                "SOLVER.IMS_PER_BATCH": 2,
                "SOLVER.BASE_LR": 1e-5,
                "SOLVER.PRECISION": "float32",
                "INPUT.PATCH.SIZE": 0,
                "INPUT.MIN_SIZE_TRAIN": 0,
                "INPUT.MIN_SIZE_TEST": 0,
            }
            if name == RCNN:  # The same start as ours.
                options |= {
                    "MODEL.WEIGHTS": "hf://timm/resnet50.tv_in1k/model.safetensors",
                    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
                    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
                    "MODEL.RESNETS.STRIDE_IN_1X1": False,
                    "INPUT.FORMAT": "RGB",
                }
            words = [str(word) for pair in options.items() for word in pair]
            start = time.perf_counter()
            command = [sys.executable, "train_net.py", "--config-file", config, *words]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            total = time.perf_counter() - start
            lines = Path(scratch, f"run{i}/metrics.json").read_text().splitlines()
            last = [entry for entry in map(json.loads, lines) if "time" in entry][-1]
            waiting = last["data_time"] / last["time"]
            rows.append([name, f"{1000 * last['time']:.0f}", f"{waiting:.1%}", f"{total:.1f}"])
    title = f"train_net.py: {STEPS} steps of 2 x 352x512, then {TEST_IMAGES} images scored"
    report(title, ["Model", "Median step, ms", "Waiting for data", "Whole command, s"], rows)


if __name__ == "__main__":
    main()
