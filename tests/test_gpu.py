import copy

import numpy as np
import pytest
import torch
from detectron2.utils.events import EventStorage

from benchmarks.networks import make_batch
from c_afbifpn import Detector
from c_afbifpn.engine.cuda_graph import replay_backbone
from c_afbifpn.engine.solver import Solver
from c_afbifpn.modeling.build import build_detector
from c_afbifpn.scenes.synthetic import draw_sea

from .support import C_AFBIFPN, FROM_SCRATCH, RETINAGATE, iou, read_json, small_config, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("name", [C_AFBIFPN, RETINAGATE])
def test_a_replayed_backbone_equals_the_one_on_the_cpu(name):
    plain = build_detector(small_config(name, *FROM_SCRATCH)).backbone.double()
    for key, parameter in plain.named_parameters():
        if "offset" in key:  # At zero a tap lies on a cell, where the slope has two values.
            parameter.data.normal_(0, 0.02)
    replayed = copy.deepcopy(plain).cuda()
    replay_backbone(replayed)
    for side in (96, 96, 64, 96):
        images, results = torch.randn(3, 3, side, side).double(), []
        for backbone, device in ((plain, "cpu"), (replayed, "cuda")):
            backbone.zero_grad()
            maps = backbone(images.to(device))
            sum(x.sin().mean() for x in maps.values()).backward()
            results.append((maps, [p.grad for p in backbone.parameters()], backbone.state_dict()))
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-6, check_device=False)


@pytest.mark.parametrize("name", [C_AFBIFPN, RETINAGATE, "SSDD/ship_lite.yaml"])
def test_a_mixed_step_has_nearly_the_losses_of_the_cpu(name):
    losses = []
    for device, precision in (("cpu", "float32"), ("cuda", "mixed")):
        options = ["MODEL.DEVICE", device, "SOLVER.PRECISION", precision]
        cfg = small_config(name, *FROM_SCRATCH, *options)
        torch.manual_seed(0)
        with EventStorage():
            step = Solver(cfg, build_detector(cfg)).step(make_batch(cfg, 96, 96, 4))
        losses.append(sum(step.values()))
    assert losses[1] == pytest.approx(losses[0], rel=0.1)


def test_a_run_resumes_and_scores_the_same_on_the_cpu(chips, tmp_path):
    options = ["MODEL.DEVICE", "cuda", "INPUT.PATCH.SIZE", 96, "SOLVER.IMS_PER_BATCH", 8]
    for steps in (20, 120):
        train(chips, tmp_path, *options, "--resume", "SOLVER.MAX_ITER", steps)
    train(chips, tmp_path, "--eval-only")
    gpu, cpu = (
        read_json(tmp_path / f"{folder}/scores.json")["chips:val"]["bbox"]["AP50"]
        for folder in ("inference", "eval_1")
    )
    assert 30 < gpu == pytest.approx(cpu, abs=1)


def test_the_detector_finds_what_it_does_on_the_cpu():
    amplitude, _ = draw_sea(700, 900, 30, np.random.default_rng(4))
    gpu, cpu = (Detector(device=name, tile=256, overlap=64)(amplitude) for name in ("cuda", "cpu"))
    assert len(gpu) == len(cpu) > 10
    assert iou(gpu.boxes, cpu.boxes).max(1).min() > 0.85  # half precision against INT8
