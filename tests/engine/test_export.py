import json

import cv2
import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from c_afbifpn import Detector
from c_afbifpn.data import read_image
from c_afbifpn.engine.export import export_onnx
from c_afbifpn.engine.torch_engine import TorchEngine
from c_afbifpn.inference.openvino_engine import OpenVinoEngine
from c_afbifpn.inference.sources import TRAINED
from c_afbifpn.scenes.synthetic import draw_sea, write_chips
from c_afbifpn.weights import Weights
from c_afbifpn.weights.shared import portable_settings

from ..support import (
    C_AFBIFPN,
    EXTRA_MAP,
    FROM_SCRATCH,
    RETINAGATE,
    SHIP_LITE,
    SMALL,
    command,
    iou,
    small_config,
    train,
)

onnxruntime = pytest.importorskip("onnxruntime", reason="it has no build for this Python")


def run(path, pixels):
    rgb = np.repeat(pixels[..., None], 3, 2) if pixels.ndim == 2 else pixels
    return onnxruntime.InferenceSession(path).run(None, {"image": rgb})


def test_ship_lite_gives_the_same_boxes_in_every_engine(sea, tmp_path):
    command("export", "--model", SHIP_LITE, "--output", path := tmp_path / "ships.onnx")
    detector, light = Detector(SHIP_LITE, 0.01, "cpu"), Detector(path, 0.01)
    assert (type(detector.engine), type(light.engine)) == (TorchEngine, OpenVinoEngine)
    pixels = sea[0].clip(0, 255).astype(np.uint8)
    for image in (pixels, pixels[:301, 57:], pixels[:20, :30], np.full((32, 32), 20, np.uint8)):
        boxes, scores, classes = run(path, image)
        expected = detector(image)
        assert boxes == pytest.approx(expected.boxes, abs=0.01)
        assert light(image).boxes == pytest.approx(expected.boxes, abs=0.01)
        assert scores == pytest.approx(expected.scores, abs=1e-4)
        assert classes.tolist() == [0] * len(expected)
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["ship"]


def test_the_shipped_graph_is_the_shipped_weights(sea):
    exact, graph = (Detector(engine=name, device="cpu")(sea[0]) for name in ("torch", "openvino"))
    assert len(exact) == len(sea[1])
    assert graph.boxes == pytest.approx(exact.boxes, abs=0.1)
    assert graph.scores == pytest.approx(exact.scores, abs=0.005)
    assert sum(path.stat().st_size for path in TRAINED.glob("ship.*")) < 10_000_000


def test_the_ship_model_exports_in_int8_where_that_is_cheap(sea, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("c_afbifpn.engine.export.MAX_INT8_COST", 4.0)  # Few ships score noisily.
    write_chips(tmp_path, {"val": 12})
    command("export", "--output", path := tmp_path / "a.onnx", "--data", f"{tmp_path}:val")
    assert " in INT8: it scores" in capsys.readouterr().out
    assert Detector(path).model.int8
    assert str(TRAINED.parent).encode() not in path.read_bytes()
    boxes = run(path, sea[0].clip(0, 255).astype(np.uint8))[0]
    assert iou(sea[1], boxes[: len(sea[1])]).max(1).min() > 0.5


def test_a_crowd_gets_more_proposals_than_the_config_allows():
    amplitude, ships = draw_sea(1024, 1024, 500, np.random.default_rng(0))
    detector = Detector(SHIP_LITE, device="cpu")
    found = detector.engine([amplitude.clip(0, 255).astype(np.uint8)[..., None]])[0]
    assert len(ships) > 2 * detector.engine.cfg.MODEL.RPN.POST_NMS_TOPK_TEST
    assert (iou(ships, found[found.scores > 0.5].boxes).max(1) > 0.3).mean() > 0.9


def test_a_batch_does_not_change_a_result(sea):
    engine, pixels = Detector(SHIP_LITE, device="cpu").engine, sea[0].clip(0, 255).astype(np.uint8)
    tiles = [part[..., None] for part in (pixels[:250, :250], pixels[:99], pixels[-250:, -250:])]
    alone, engine.batch = engine(tiles), 8  # as on a GPU
    for one, among_others in zip(alone, engine(tiles), strict=True):
        assert len(one)
        assert among_others.boxes == pytest.approx(one.boxes, abs=1e-3)


def test_a_named_engine_exports_the_weights(sea, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    expected, found = (
        Detector(SHIP_LITE, None, "cpu", name)(sea[0]) for name in ("torch", "openvino-int8")
    )
    assert len(found) == len(expected)
    assert 0.8 < iou(expected.boxes, found.boxes).max(1).min() < 0.9999


@pytest.mark.parametrize("name", [RETINAGATE, EXTRA_MAP, C_AFBIFPN])
def test_several_classes_in_colour_give_the_same_boxes(name, tmp_path):
    options = ["INPUT.MODALITY", "photo", "INPUT.FORMAT", "BGR", "INPUT.MIN_SIZE_TEST", 0]
    options += ["MODEL.ROI_HEADS.NUM_CLASSES", 3, "MODEL.RETINANET.NUM_CLASSES", 3]
    options += ["MODEL.AFBIFPN.ATTENTION.NUM_REGIONS", 3]
    cfg = small_config(name, *options, "MODEL.RETINANET.SCORE_THRESH_TEST", 0)
    model = build_model(cfg)
    for key, parameter in model.named_parameters():
        if "cls_score.weight" in key or "objectness_logits.weight" in key:
            parameter.data *= 20  # so that no two scores tie
    weights = Weights(model.state_dict(), classes=list("abc"), settings=portable_settings(cfg))
    export_onnx(weights, tmp_path / "a.onnx")
    image = np.random.default_rng(0).integers(0, 256, (70, 101, 3), np.uint8)
    boxes, _, classes = run(tmp_path / "a.onnx", image)
    expected = Detector(weights, threshold=0, device="cpu")(image)
    assert boxes[:5] == pytest.approx(expected.boxes[:5], abs=0.01)
    assert classes[:5].tolist() == expected.classes[:5].tolist()
    assert Detector(tmp_path / "a.onnx", 0)(image).boxes[:5] == pytest.approx(boxes[:5], abs=0.01)


def test_a_photo_model_is_resized_inside_the_graph(chips, tmp_path):
    options = [*SMALL, *FROM_SCRATCH, "INPUT.MIN_SIZE_TRAIN", 96, "INPUT.MIN_SIZE_TEST", 96]
    options += ["SOLVER.MAX_ITER", 150, "SOLVER.BASE_LR", 0.002, "SEED", 0]
    train(chips, tmp_path, *options, config=RETINAGATE)
    command("export", "--model", tmp_path, "--output", tmp_path / "a.onnx", "--float32")
    detector, light = Detector(tmp_path, 0.3, "cpu"), Detector(tmp_path / "a.onnx", 0.3)
    pixels = np.hstack([read_image(path)[..., 0] for path in sorted(chips.glob("train/*.png"))[:3]])
    # Pillow rounds after each axis of a resize, and the graph once.
    for image, least in ((cv2.resize(pixels, None, fx=1.5, fy=1.5), 0.999), (pixels, 0.98)):
        overlaps = iou(detector(image).boxes[:3], run(tmp_path / "a.onnx", image)[0]).max(1)
        assert len(overlaps) == 3
        assert overlaps.min() > least
        assert light(image).boxes == pytest.approx(detector(image).boxes, abs=0.05)


def test_the_shipped_retinagate_finds_the_same_in_every_engine(datasets, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    exact, light, rounded = (
        Detector("c_afbifpn://retinagate_lite.safetensors", None, "cpu", name)
        for name in ("torch", "openvino", "openvino-int8")
    )
    photo = read_image(sorted(datasets.glob("aquarium/test/*.jpg"))[2])
    for image in (photo, photo[200:431, 90:], cv2.resize(photo, (1111, 1500))):
        expected = exact(image)
        assert len(expected) > 2
        assert light(image).boxes == pytest.approx(expected.boxes, abs=0.05)
        assert iou(expected.boxes[:3], rounded(image).boxes).max(1).min() > 0.8


class ResizedInFloats(torch.nn.Module):
    """Resizes as the exports of versions 0.2 and 0.3 do, and reports the brightest column."""

    def forward(self, image):
        size = torch.stack(list(image.shape[:2])).double()
        new_size = (size * torch.minimum(96 / size.min(), 1024 / size.max()) + 0.5).floor()
        x = image.permute(2, 0, 1).float().expand(3, -1, -1)
        x = torch.nn.functional.interpolate(x[None], list(new_size.long()), mode="bilinear")
        best, column = x[0].mean((0, 1)).topk(1)
        box = torch.tensor([[0.0, 0, 1, 96]]) + column * torch.tensor([1.0, 0, 1, 0])
        return box * (size / new_size).float()[[1, 0, 1, 0]], best / 255, column * 0


def test_a_photo_model_of_an_earlier_version_runs_in_openvino(tmp_path, monkeypatch):
    monkeypatch.setattr("c_afbifpn.engine.graphs._WholeDetector", lambda *_: ResizedInFloats())
    cfg = small_config(RETINAGATE, "INPUT.MIN_SIZE_TEST", 96, "MODEL.RETINANET.NUM_CLASSES", 1)
    weights = Weights(build_model(cfg).state_dict(), classes=["a"], settings=portable_settings(cfg))
    export_onnx(weights, tmp_path / "a.onnx")
    image = np.full((192, 300, 3), 20, np.uint8)
    image[:, 100:102] = 255
    assert Detector(tmp_path / "a.onnx")(image).boxes == pytest.approx(
        np.array([[100, 0, 102, 192]])
    )
