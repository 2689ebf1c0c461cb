"""Times a training step and an inference of our networks, their literal forms and stock models.

Usage: python -m benchmarks.networks [--sizes 352x512 ...] [--rounds N] [--batch N] [--inference]
"""

import argparse
import copy
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import detectron2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from c_afbifpn.config_file import load_config
from c_afbifpn.data.preprocess import to_tensor
from c_afbifpn.data.rotated import rotated_boxes
from c_afbifpn.devices import pool_in_float32
from c_afbifpn.engine.solver import Solver
from c_afbifpn.engine.torch_engine import prepare_for_gpu
from c_afbifpn.modeling.build import build_detector, is_rotated
from c_afbifpn.runtime import tune_process
from c_afbifpn.scenes.synthetic import draw_sea

from .literal import literal_model
from .timing import interleave, report

STOCK = Path(detectron2.__file__).parent / "model_zoo/configs/COCO-Detection"
RCNN, RETINANET = "stock Faster R-CNN", "stock RetinaNet"
FPN_RCNN, FPN_RETINANET = "stock FPN, our R-CNN heads", "stock FPN, our RetinaNet head"
OURS = {  # name: config, the stock model, and the one that differs only in its backbone and neck
    "C-AFBiFPN R50": ("SSDD/faster_rcnn_R_50_C_AFBiFPN.yaml", RCNN, FPN_RCNN),
    "RetinaGate R50": ("Aquarium/retinanet_R_50_SE_GFPN.yaml", RETINANET, FPN_RETINANET),
}
GPU = torch.cuda.is_available()
# A learning rate near zero keeps the work the same from step to step.
OPTIONS = ["SOLVER.PRECISION", "mixed" if GPU else "float32", "SOLVER.BASE_LR", 1e-9]


def contenders() -> dict[str, tuple[CfgNode, nn.Module]]:
    stock_rcnn = [*OPTIONS, "MODEL.ROI_HEADS.NUM_CLASSES", 1]
    stock_retinanet = [*OPTIONS, "MODEL.RETINANET.NUM_CLASSES", 7]
    configs = {name: load_config(path, OPTIONS) for name, (path, *_) in OURS.items()} | {
        RCNN: load_config(STOCK / "faster_rcnn_R_50_FPN_1x.yaml", stock_rcnn),
        FPN_RCNN: load_config("SSDD/faster_rcnn_R_50_FPN.yaml", OPTIONS),
        FPN_RETINANET: load_config("Aquarium/retinanet_R_50_FPN.yaml", OPTIONS),
        RETINANET: load_config(STOCK / "retinanet_R_50_FPN_1x.yaml", stock_retinanet),
    }
    models = {}
    for name, cfg in configs.items():
        model = build_model(cfg) if name in (RCNN, RETINANET) else build_detector(cfg)
        # Random weights under frozen norms overflow. These scales keep features near 1.
        for key, buffer in model.backbone.bottom_up.named_buffers():
            if key.endswith("conv3.norm.weight"):
                buffer *= 0.2
        model.backbone.bottom_up.stem.conv1.norm.weight *= cfg.MODEL.PIXEL_STD[0] / 58
        plain = cfg.clone()
        plain.INPUT.PATCH.SIZE = 0  # With patches, our solver would replay it as a CUDA graph.
        models[name] = cfg if name in OURS else plain, model
        if name in OURS:
            models[f"{name}, literal"] = plain, literal_model(build_detector(cfg), model)
    return models


def make_batch(cfg: CfgNode, height: int, width: int, count: int) -> list[dict[str, Any]]:
    rng, batch = np.random.default_rng(0), []
    for _ in range(count):
        amplitude, boxes = draw_sea(height, width, 4, rng, land=0.2)
        labels = torch.zeros(len(boxes), dtype=torch.long)
        truth = Instances((height, width), gt_boxes=Boxes(torch.tensor(boxes)), gt_classes=labels)
        if is_rotated(cfg):
            truth.gt_boxes = rotated_boxes(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
        pixels = amplitude.clip(0, 255).astype(np.uint8)[..., None]
        batch.append({"image": to_tensor(pixels, cfg), "instances": truth})
    return batch


def peak_bytes(run: Callable[[], object]) -> int:
    """The most tensor memory that `run` holds at once, beyond what existed before it."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def count_flops(run: Callable[[], object]) -> int:
    with FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops()


def machine_rate() -> float:
    """FLOP/s of a matrix product, by the faster of PyTorch's two libraries for one."""
    a = torch.randn(2048, 2048)
    maps = torch.randn(1, 256, 96, 96).to(memory_format=torch.channels_last)
    kernel = torch.randn(256, 256, 3, 3).to(memory_format=torch.channels_last)
    runs = {"matmul": lambda: a @ a, "convolution": lambda: torch.conv2d(maps, kernel)}
    rates = {name: count_flops(runs[name]) / s for name, s in interleave(runs, 5).items()}
    print(", ".join(f"{name}: {rate / 1e9:.0f} GFLOP/s" for name, rate in rates.items()))
    return max(rates.values())


def compare(title: str, runs: Mapping[str, Callable[[], object]], rounds: int, rate: float) -> None:
    """Memory and FLOPs are counted on a CPU alone: the counters do not see into a CUDA graph."""
    seconds, rows = interleave(runs, rounds, warm_up=4 if GPU else 2), []
    for name, run in runs.items():
        row = {"Model": name, "ms": f"{1000 * seconds[name]:.{int(GPU)}f}"}
        if not GPU:
            row["Peak MB"] = f"{peak_bytes(run) / 2**20:.0f}"
        if name in OURS:
            peers = f"{name}, literal", *OURS[name][1:]
            for column, peer in zip(("vs literal", "vs stock", "vs FPN"), peers, strict=True):
                row[column] = f"{seconds[peer] / seconds[name]:.2f}x"
            if not GPU:
                row["Of machine"] = f"{count_flops(run) / seconds[name] / rate:.0%}"
        rows.append(row)
    report(title, list(rows[0]), [[row.get(column, "") for column in rows[0]] for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["256x256", "352x512", "1024x1024"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch", type=int, default=16 if GPU else 2, help="of a training step")
    parser.add_argument("--inference", action="store_true", help="and no training")
    args = parser.parse_args()
    tune_process()
    torch.manual_seed(0)
    models = contenders()
    rate = 0.0 if GPU else machine_rate()
    frozen = {name: copy.deepcopy(model).eval() for name, (_, model) in models.items()}
    if GPU:
        for model in frozen.values():
            pool_in_float32(model)
        for name in (FPN_RCNN, FPN_RETINANET):
            frozen[f"{name}, prepared"] = copy.deepcopy(frozen[name])
            prepare_for_gpu(models[name][0], frozen[f"{name}, prepared"])
        for name in OURS:  # as `Detector` runs them
            prepare_for_gpu(models[name][0], frozen[name])
    solvers = {name: Solver(cfg, model) for name, (cfg, model) in models.items()}
    for size in args.sizes:
        height, width = map(int, size.split("x"))
        large = height * width > 500_000
        batch = make_batch(models[RCNN][0], height, width, max(args.batch // (1 + large), 1))
        rounds = max(args.rounds // 3, 1) if large and not GPU else args.rounds
        if not args.inference:
            with EventStorage():
                steps = {name: partial(solver.step, batch) for name, solver in solvers.items()}
                compare(f"Training step, {len(batch)} x {size}", steps, rounds, rate)
        with torch.no_grad():
            passes = {name: partial(model, batch[:1]) for name, model in frozen.items()}
            compare(f"Inference, {size}", passes, 2 * rounds, rate)
            if GPU:
                with torch.autocast("cuda", torch.float16):
                    compare(f"Inference in float16, {size}", passes, 2 * rounds, rate)


if __name__ == "__main__":
    main()
