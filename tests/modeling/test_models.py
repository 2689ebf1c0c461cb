import re

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_backbone, build_model, build_resnet_backbone
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import BitMasks, Boxes
from detectron2.utils.events import EventStorage
from hypothesis import given
from hypothesis import strategies as st

import c_afbifpn
from benchmarks.literal import literal_model, with_stock_heads
from benchmarks.networks import STOCK, make_batch
from c_afbifpn.config_file import load_config
from c_afbifpn.config_text import CONFIGS
from c_afbifpn.data import read_image
from c_afbifpn.engine.solver import Solver, build_optimizer
from c_afbifpn.modeling.build import build_detector
from c_afbifpn.modeling.roi_heads import RowPooler

from ..support import C_AFBIFPN, EXTRA_MAP, FROM_SCRATCH, RETINAGATE, read_json, small_config, train

LEAVES = sorted(
    path.relative_to(CONFIGS).as_posix()
    for path in CONFIGS.rglob("*.yaml")
    if "Base" not in path.name
)
BUILDERS = ["build_resnet_afbifpn_backbone", "build_se_resnet_gfpn_backbone"]


def backward(model, batch):
    torch.manual_seed(0)
    with EventStorage():
        losses = model(batch)
    sum(losses.values()).backward()
    return losses


def assert_all_learn(model, idle="^$"):
    trainable = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    assert [name for name, grad in trainable.items() if grad is None] == []
    # A part that is cut off from the loss by a zero, or by an empty batch, has a gradient of zeros.
    parts = {name.rpartition(".")[0] for name in trainable}
    moving = {name.rpartition(".")[0] for name, grad in trainable.items() if grad.any()}
    assert [part for part in parts - moving if not re.search(idle, part)] == []
    assert all(grad.isfinite().all() for grad in trainable.values())


@pytest.mark.parametrize("name", LEAVES)
def test_every_parameter_of_every_config_gets_a_gradient(name):
    cfg = small_config(name, "MODEL.RESNETS.NORM", "BN")
    model = build_model(cfg)
    for key, parameter in model.named_parameters():
        if key.endswith((".scale", ".scales")):  # What they scale learns once they leave 0.
            parameter.data.fill_(0.1)
    backward(model, make_batch(cfg, 75, 101, 2))
    assert_all_learn(model)


@pytest.mark.parametrize("zero_start", [False, True])
def test_the_config_says_whether_the_cfe_starts_at_zero(zero_start):
    cfg = small_config(C_AFBIFPN, "MODEL.AFBIFPN.CFE.ZERO_START", str(zero_start))
    branches = [branch for cfe in build_backbone(cfg).laterals for branch in cfe.branches]
    assert {bool(branch[-1].norm.weight.any()) for branch in branches} == {not zero_start}


@pytest.mark.parametrize("name", LEAVES)
def test_detectron2_reads_every_config_as_we_do(name):
    cfg = get_cfg()
    c_afbifpn.add_c_afbifpn_config(cfg)
    cfg.merge_from_file(c_afbifpn.model_zoo.get_config_file(name))
    assert cfg == load_config(name)


@pytest.mark.parametrize(("prefix", "rows"), [("SSDD/faster_rcnn", 6), ("Aquarium/retinanet", 6)])
def test_the_rows_of_an_ablation_are_different_networks(prefix, rows):
    names = [name for name in LEAVES if name.startswith(prefix)]
    backbones = [build_backbone(small_config(name)) for name in names]
    assert len({(*b.state_dict(), *b.output_shape()) for b in backbones}) == len(names) == rows


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(
    "stock",
    [
        "faster_rcnn_R_50_FPN_1x.yaml",
        "retinanet_R_50_FPN_1x.yaml",
        "../Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
        "../COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    ],
)
def test_either_backbone_drops_into_stock_configs(builder, stock):
    few = ["MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 16, "MODEL.RPN.POST_NMS_TOPK_TEST", 10]
    cfg = small_config(STOCK / stock, "MODEL.BACKBONE.NAME", builder, *few, *FROM_SCRATCH)
    model, batch = build_model(cfg), make_batch(cfg, 70, 90, 2)
    for item in batch:
        item["instances"].gt_masks = BitMasks(torch.ones(len(item["instances"]), 70, 90))
    backward(model, batch)
    assert_all_learn(model)
    with torch.no_grad():
        assert model.eval()(batch)[0]["instances"].image_size == (70, 90)


@pytest.mark.parametrize("depth", [18, 34, 50, 101])
@pytest.mark.parametrize("name", [C_AFBIFPN, RETINAGATE])
def test_outputs_have_the_declared_shapes(name, depth):
    cfg = load_config(name, ["MODEL.RESNETS.DEPTH", depth, "MODEL.FPN.OUT_CHANNELS", 32])
    backbone = build_backbone(cfg, ShapeSpec(channels=3)).eval()
    with torch.no_grad():
        shapes = {key: x.shape[1:] for key, x in backbone(torch.rand(1, 3, 128, 128)).items()}
    declared = backbone.output_shape().items()
    assert shapes == {k: (s.channels, 128 // s.stride, 128 // s.stride) for k, s in declared}


@pytest.mark.parametrize("builder", [*BUILDERS, "build_resnet_fpn_backbone"])
@pytest.mark.parametrize("last", [3, 4, 5])
def test_a_pyramid_may_end_at_any_stage(builder, last):
    stages, levels = ([f"{kind}{i}" for i in range(2, last + 1)] for kind in ("res", "p"))
    cfg = small_config(C_AFBIFPN, "MODEL.BACKBONE.NAME", builder)
    cfg.MODEL.RESNETS.OUT_FEATURES = cfg.MODEL.FPN.IN_FEATURES = stages
    cfg.MODEL.RPN.IN_FEATURES = cfg.MODEL.ROI_HEADS.IN_FEATURES = levels
    cfg.MODEL.ANCHOR_GENERATOR.SIZES = [[32]]
    with torch.no_grad():
        maps = build_detector(cfg).backbone.eval()(torch.rand(1, 3, 128, 128))
    assert list(maps) == [*levels, f"p{last + 1}"]
    assert torch.equal(maps[f"p{last + 1}"], maps[f"p{last}"][:, :, ::2, ::2])


def test_se_stays_trainable_in_a_frozen_stage():
    stage = build_backbone(small_config(RETINAGATE)).bottom_up.res2
    assert {name.split(".")[0] for name, p in stage.named_parameters() if p.requires_grad} == {"se"}


@pytest.mark.parametrize("name", [C_AFBIFPN, RETINAGATE, "Aquarium/retinanet_R_50_FPN.yaml"])
def test_only_what_imagenet_trained_learns_slowly(name):
    rates = ["SOLVER.BASE_LR", 1.0, "SOLVER.RESNET_LR_FACTOR", 0.25]
    cfg = small_config(name, *rates, *FROM_SCRATCH)
    model = build_model(cfg)
    rate = {p: g["lr"] for g in build_optimizer(cfg, model).param_groups for p in g["params"]}
    stock = build_resnet_backbone(cfg, ShapeSpec(channels=3)).state_dict()
    assert {key: rate[p] for key, p in model.named_parameters()} == {
        key: 0.25 if key.removeprefix("backbone.bottom_up.") in stock else 1.0
        for key, _ in model.named_parameters()
    }


@pytest.mark.parametrize("name", [C_AFBIFPN, RETINAGATE, EXTRA_MAP, "SSDD/ship_lite.yaml"])
def test_whole_model_equals_its_literal_form(name):
    # Batch statistics of a few cells would magnify rounding, so the norms are frozen.
    cfg = small_config(name, "MODEL.AFBIFPN.NORM", "FrozenBN", "MODEL.PIXEL_STD", [600.0] * 3)
    cfg.MODEL.FPN.NORM = cfg.MODEL.RETINANET.NORM = "FrozenBN"
    cfg.MODEL.RETINANET.SCORE_THRESH_TEST = 0.0
    model, batch, results = build_model(cfg), make_batch(cfg, 90, 131, 2), []
    for key, parameter in model.named_parameters():
        if any(word in key for word in ("offset", "subnet", "scales")):  # These start near zero.
            parameter.data.normal_(0, 0.1)
    for network in (literal_model(build_model(with_stock_heads(cfg)), model), model):
        with torch.no_grad():
            scores = network.eval()(batch[:1])[0]["instances"].scores
        # On some CPUs, float32's rounding flips a ReLU in RetinaNet's head. An RPN has no float64.
        exact = cfg.MODEL.META_ARCHITECTURE == "RetinaNet"
        losses = backward((network.double() if exact else network).train(), batch)
        gradients = {k: p.grad for k, p in network.named_parameters() if p.requires_grad}
        results.append((losses, gradients, scores))
    (slow_losses, slow, slow_scores), (losses, fast, scores) = results
    torch.testing.assert_close(losses, slow_losses, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(scores, slow_scores, rtol=1e-4, atol=1e-6)
    assert len(scores)
    for key, gradient in slow.items():
        assert (fast[key] - gradient).norm() <= 2e-3 * gradient.norm() + 1e-7, key


def test_the_level_head_equals_the_stock_one_and_keeps_no_count():
    cfg = small_config(EXTRA_MAP)
    ours, stock = build_detector(cfg).head.double(), build_model(cfg).head.double()
    for parameter in ours.parameters():
        parameter.data.normal_(0, 0.3)
    stock.load_state_dict(ours.state_dict())
    maps = [torch.randn(2, 32, 3, 4).double() * scale for scale in range(1, 7)]
    for training in (True, False):
        results = []
        for head in (ours.train(training), stock.train(training)):
            out = torch.cat([x.flatten() for part in head(maps) for x in part])
            results.append([out, *torch.autograd.grad(out.sin().sum(), list(head.parameters()))])
        torch.testing.assert_close(*results)
    ours(maps[:1])  # as another thread would have, part of the way through its levels
    torch.testing.assert_close(ours(maps), stock(maps))


def test_retinanets_head_takes_group_norm():
    cfg = small_config(RETINAGATE, "MODEL.RETINANET.NORM", "GN", "MODEL.RESNETS.NORM", "BN")
    model = build_detector(cfg)
    kinds = [type(layer).__name__ for layer in model.head.bbox_subnet]
    assert kinds == ["WinogradConv2d", "GroupNorm", "ReLU"] * cfg.MODEL.RETINANET.NUM_CONVS
    backward(model, make_batch(cfg, 75, 101, 2))
    assert_all_learn(model.head)


@given(st.integers(0, 99), st.integers(1, 3), st.lists(st.integers(0, 6), min_size=2, max_size=2))
def test_row_pooler_equals_roi_align(seed, ratio, counts):
    torch.manual_seed(seed)
    stock = ROIPooler(7, [1 / 4, 1 / 8, 1 / 16], ratio, "ROIAlignV2", canonical_box_size=40)
    maps = [torch.randn(2, 3, h, w, requires_grad=True) for h, w in [(4, 17), (2, 9), (1, 5)]]
    starts = [torch.rand(count, 2) * 70 - 12 for count in counts]
    boxes = [Boxes(torch.cat([xy, xy + torch.rand_like(xy) * 60], 1)) for xy in starts]
    results = []
    for pooler in (stock, RowPooler(stock)):
        out = pooler(maps, boxes)
        results.append([out, *torch.autograd.grad(out.sin().sum(), maps)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [C_AFBIFPN, RETINAGATE])
def test_mixed_precision_gives_nearly_the_same_losses(name):
    losses = []
    for precision in ("float32", "mixed"):
        cfg = small_config(name, "SOLVER.PRECISION", precision, *FROM_SCRATCH)
        torch.manual_seed(0)
        with EventStorage():
            losses.append(
                sum(Solver(cfg, build_model(cfg)).step(make_batch(cfg, 64, 96, 2)).values())
            )
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.25)


def test_the_scored_weights_are_the_moving_average():
    cfg = small_config(C_AFBIFPN, *FROM_SCRATCH, "SOLVER.EMA_DECAY", 0.2, "SOLVER.WARMUP_ITERS", 0)
    solver = Solver(cfg, build_model(cfg))
    expected = {k: x.clone() for k, x in solver.model.state_dict().items() if x.is_floating_point()}
    for decay in (1 / 10, 2 / 11, 0.2):  # It starts short.
        with EventStorage():
            solver.step(make_batch(cfg, 64, 64, 2))
        now = solver.model.state_dict()
        expected = {key: decay * x + (1 - decay) * now[key] for key, x in expected.items()}
    scored = {key: solver.scored.state_dict()[key] for key in expected}
    torch.testing.assert_close(scored, expected)
    assert not any(scored[key].equal(now[key]) for key in scored if key.endswith("running_var"))


def test_mixed_precision_has_the_right_gradient_on_a_map_of_one_column():
    cfg = small_config(RETINAGATE, "SOLVER.PRECISION", "mixed")
    conv = Solver(cfg, build_model(cfg)).model.backbone.top_block.p7
    x = torch.randn(2, 32, 2, 1).contiguous(memory_format=torch.channels_last)
    expected = torch.autograd.grad(torch.conv2d(x, conv.weight, None, 2, 1).sum(), conv.weight)
    for _ in range(8):
        torch.full((100_000,), 1e30)  # for the next allocation to find
        with torch.autocast("cpu", torch.bfloat16):
            gradient = torch.autograd.grad(conv(x).sum(), conv.weight)
        torch.testing.assert_close(gradient, expected, rtol=0.02, atol=0.05)


@pytest.mark.parametrize("name", [C_AFBIFPN, RETINAGATE])
def test_overfits_a_few_images(name, chips, tmp_path):
    options = ["MODEL.RESNETS.DEPTH", 18, "MODEL.FPN.OUT_CHANNELS", 32, *FROM_SCRATCH]
    options += ["MODEL.ROI_BOX_HEAD.FC_DIM", 64, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 32]
    options += ["INPUT.PATCH.SIZE", 0, "INPUT.MIN_SIZE_TRAIN", 0, "INPUT.MIN_SIZE_TEST", 0]
    options += ["INPUT.DIHEDRAL", False, "INPUT.RANDOM_FLIP", "none", "INPUT.TONE.PROBABILITY", 0]
    options += ["DATASETS.TRAIN", f"{chips}:val", "SOLVER.IMS_PER_BATCH", 5]
    options += [
        "SOLVER.MAX_ITER",
        250,
        "SOLVER.BASE_LR",
        0.002,
        "SOLVER.WARMUP_ITERS",
        30,
        "SEED",
        0,
    ]
    train(chips, tmp_path, *options, config=name)
    assert read_json(tmp_path / "inference/scores.json")["chips:val"]["bbox"]["AP50"] > 90


def test_default_trainer_and_predictor(chips, tmp_path):
    c_afbifpn.register_dataset("chips_for_default_trainer", chips, "train")
    cfg = small_config(C_AFBIFPN, *FROM_SCRATCH, "SOLVER.MAX_ITER", 3, "SOLVER.WARMUP_ITERS", 1)
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = ("chips_for_default_trainer",), ()
    cfg.OUTPUT_DIR, cfg.DATALOADER.NUM_WORKERS, cfg.SOLVER.IMS_PER_BATCH = str(tmp_path), 0, 2
    trainer = DefaultTrainer(cfg)
    trainer.train()
    cfg.MODEL.WEIGHTS, cfg.DATASETS.TEST = str(tmp_path / "model_final.pth"), cfg.DATASETS.TRAIN
    predictor = DefaultPredictor(cfg)
    torch.testing.assert_close(predictor.model.state_dict(), trainer.model.state_dict())
    image = read_image(chips / "val/val_0000.png").repeat(3, 2)
    found = predictor(image)["instances"]
    with torch.no_grad():
        own = trainer.model.eval()([{"image": torch.tensor(image).permute(2, 0, 1)}])[0][
            "instances"
        ]
    assert len(found)
    torch.testing.assert_close(found.scores, own.scores)
