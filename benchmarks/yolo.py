"""The peer, YOLO11n: its network alone in INT8 on OpenVINO, and its accuracy on our data.

Usage: .peers/bin/python -m benchmarks.yolo MINUTES [KEY VALUE ...]

That trains it from random weights, on one core, in bfloat16, on the patches of `ship.yaml`, with
its own loss and our solver's rate, schedule and average. Ultralytics' own loop would spend the
same time in float32, and mostly on empty sea.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

from c_afbifpn.config_file import load_config
from c_afbifpn.data import load_dataset
from c_afbifpn.data.loader import TrainBatches, evaluation_input
from c_afbifpn.engine.muon import Muon
from c_afbifpn.engine.quantising import nncf
from c_afbifpn.inference import Detections
from c_afbifpn.inference.detector import TILE
from c_afbifpn.inference.openvino_engine import ov
from c_afbifpn.runtime import cores, tune_process
from c_afbifpn.scoring.metrics import as_predictions, coco_scores, ground_truth

from .timing import report

# The peer may not call home or install anything.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.torch_utils import ModelEMA

TIMED_TILES = 40


def int8_rate(pixels: np.ndarray, scratch: Path) -> Callable[[], float]:
    """A function that times the network, in megapixels a second, with every core kept busy.

    It reads no file, and its tiles neither overlap nor get any post-processing. What stays
    in floats runs in the faster of the machine's two precisions.
    """
    model = DetectionModel("yolo11n.yaml", nc=1, verbose=False)
    tile = (torch.from_numpy(pixels[:TILE, :TILE]) / 255).expand(1, 3, -1, -1).contiguous()
    with torch.no_grad():  # Real statistics keep random weights from fading to constants.
        for norm in (m for m in model.modules() if isinstance(m, nn.BatchNorm2d)):
            norm.momentum = 1.0
        model.train()(tile)
        model.eval().fuse(verbose=False).model[-1].export = True
        torch.onnx.export(model, (tile,), path := scratch / "yolo.onnx", dynamo=False)
    core = ov.Core()
    graph = core.read_model(onnx.load(path).SerializeToString())
    rounded = nncf.quantize(
        graph, nncf.Dataset([tile.numpy()]), subset_size=1, preset=nncf.QuantizationPreset.MIXED
    )
    # Pinned threads halve its rate on a virtual machine.
    options = {
        "NUM_STREAMS": cores(),
        "INFERENCE_NUM_THREADS": cores(),
        "ENABLE_CPU_PINNING": False,
    }
    queues = [
        ov.AsyncInferQueue(core.compile_model(rounded, "CPU", options | hint), 2 * cores())
        for hint in ({}, {"INFERENCE_PRECISION_HINT": "f32"})
    ]
    for request in (request for queue in queues for request in queue):
        request.infer([tile.numpy()])

    def rate(queue: ov.AsyncInferQueue) -> float:
        start = time.perf_counter()
        for _ in range(TIMED_TILES):
            queue.start_async()
        queue.wait_all()
        return TIMED_TILES * TILE**2 / 1e6 / (time.perf_counter() - start)

    return lambda: max(map(rate, queues))


def train(minutes: float, options: list[str]) -> nn.Module:
    cfg = load_config("ship.yaml", ["SEED", 1, "SOLVER.IMS_PER_BATCH", 8, *options])
    records = [r for name in cfg.DATASETS.TRAIN for r in load_dataset(name).records]
    batches, side = TrainBatches(cfg, records), cfg.INPUT.PATCH.SIZE
    model = DetectionModel("yolo11n.yaml", nc=1, verbose=False).to(
        memory_format=torch.channels_last
    )
    model.args = get_cfg()
    optimizer = Muon([p for p in model.parameters() if p.requires_grad], 0, cfg.SOLVER.WEIGHT_DECAY)
    average, start, step = ModelEMA(model, 0.999, 10_000), time.process_time(), 0
    while (done := (time.process_time() - start) / 60 / minutes) < 1:
        batch, step = batches(step), step + 1
        boxes = [item["instances"].gt_boxes.tensor for item in batch]
        owners = torch.cat([torch.full((len(own),), i) for i, own in enumerate(boxes)])
        labels = {"batch_idx": owners, "cls": torch.zeros(len(owners), 1)}
        labels["bboxes"] = box_convert(torch.cat(boxes), "xyxy", "cxcywh") / side
        with torch.autocast("cpu", torch.bfloat16):
            maps = model(_network_input(torch.stack([item["image"] for item in batch])))
        maps |= {key: maps[key].float() for key in ("boxes", "scores")}
        model.loss(labels, maps)[0].sum().backward()
        warm = min(step / cfg.SOLVER.WARMUP_ITERS, 1)
        optimizer.param_groups[0]["lr"] = cfg.SOLVER.BASE_LR * warm * (1 + np.cos(np.pi * done)) / 2
        optimizer.step()
        optimizer.zero_grad()
        average.update(model)
    print(f"{step} steps")
    return average.ema.eval()


def _network_input(images: Tensor) -> Tensor:
    padded = F.pad(images / 255, (0, -images.shape[3] % 32, 0, -images.shape[2] % 32))
    return padded.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def score(model: nn.Module, name: str) -> list[str]:
    cfg, dataset, predictions = load_config("ship.yaml"), load_dataset(name), []
    for record in dataset.records:
        output = model(_network_input(evaluation_input(record, cfg)["image"][None]))
        rows = non_max_suppression(output, 0.001, 0.5, max_time_img=60)[0].double().numpy()
        boxes = rows[:, :4].clip(0, [record["width"], record["height"]] * 2)
        predictions += as_predictions(Detections(boxes, *rows[:, 4:].T), record["image_id"])
    scores = coco_scores(ground_truth(dataset), predictions)
    return [name, f"{scores['AP']:.1f}", f"{scores['AP50']:.1f}"]


def main() -> None:
    tune_process()
    torch.set_num_threads(1)
    torch.manual_seed(1)
    model = train(float(sys.argv[1]), sys.argv[2:])
    names = [f"{data}_{split}" for split in ("val", "test") for data in ("ssdd", "hrsid")]
    report(
        f"YOLO11n after {sys.argv[1]} minutes", ["", "AP", "AP50"], [score(model, n) for n in names]
    )


if __name__ == "__main__":
    main()
