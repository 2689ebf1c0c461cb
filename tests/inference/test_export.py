import json

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from detectron2.modeling import build_model

from c_afbifpn import Detector
from c_afbifpn.data import read_image
from c_afbifpn.inference.export import export_onnx
from c_afbifpn.inference.network import DensePart
from c_afbifpn.inference.openvino_engine import trace
from c_afbifpn.weights import Weights
from c_afbifpn.weights.shared import portable_settings

from ..support import C_AFBIFPN, FROM_SCRATCH, RETINAGATE, SMALL, command, iou, small_config, train


def run(path, pixels):
    rgb = np.repeat(pixels[..., None], 3, 2) if pixels.ndim == 2 else pixels
    return onnxruntime.InferenceSession(path).run(None, {"image": rgb})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (C_AFBIFPN, []),
        (C_AFBIFPN, ["MODEL.AFBIFPN.ATTENTION.NUM_REGIONS", 3]),
        (RETINAGATE, []),
    ],
)
def test_backbones_export_for_any_size(name, options):
    dense = DensePart(build_model(small_config(name, *options)), name == RETINAGATE).eval()
    for key, parameter in dense.named_parameters():
        if "offset" in key:
            parameter.data.normal_(0, 0.02)
    graph = trace(dense)
    assert b"Loop" not in graph
    for size in [(32, 32), (96, 224)]:
        images = torch.randn(1, 3, *size) / 10
        outputs = onnxruntime.InferenceSession(graph).run(None, {"images": images.numpy()})
        with torch.no_grad():
            torch.testing.assert_close(
                list(map(torch.tensor, outputs)), dense(images), rtol=1e-3, atol=1e-4
            )


def test_the_shipped_detector_gives_the_same_boxes(sea, tmp_path):
    command("export", "--output", path := tmp_path / "ships.onnx")
    detector, pixels = Detector(threshold=0.01, device="cpu"), sea[0].clip(0, 255).astype(np.uint8)
    for image in (pixels, pixels[:301, 57:], pixels[:20, :30], np.full((32, 32), 20, np.uint8)):
        boxes, scores, classes = run(path, image)
        expected = detector(image)
        assert boxes == pytest.approx(expected.boxes, abs=0.01)
        assert scores == pytest.approx(expected.scores, abs=1e-4)
        assert classes.tolist() == [0] * len(expected)
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["ship"]


@pytest.mark.parametrize("name", [RETINAGATE, "SSDD/faster_rcnn_R_50_FPN.yaml"])
def test_several_classes_in_colour_give_the_same_boxes(name, tmp_path):
    options = ["INPUT.MODALITY", "photo", "INPUT.FORMAT", "BGR", "INPUT.MIN_SIZE_TEST", 0]
    options += ["MODEL.ROI_HEADS.NUM_CLASSES", 3, "MODEL.RETINANET.NUM_CLASSES", 3]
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


def test_a_photo_model_is_resized_inside_the_graph(chips, tmp_path):
    options = [*SMALL, *FROM_SCRATCH, "INPUT.MIN_SIZE_TRAIN", 96, "INPUT.MIN_SIZE_TEST", 96]
    options += ["SOLVER.MAX_ITER", 150, "SOLVER.BASE_LR", 0.002, "SEED", 0]
    train(chips, tmp_path, *options, config=RETINAGATE)
    command("export", "--model", tmp_path, "--output", tmp_path / "a.onnx")
    detector = Detector(tmp_path, threshold=0.3, device="cpu")
    pixels = np.hstack([read_image(path)[..., 0] for path in sorted(chips.glob("train/*.png"))[:3]])
    # Pillow rounds after each axis of a resize, and the graph once.
    for image, least in ((cv2.resize(pixels, None, fx=1.5, fy=1.5), 0.999), (pixels, 0.98)):
        overlaps = iou(detector(image).boxes[:3], run(tmp_path / "a.onnx", image)[0]).max(1)
        assert len(overlaps) == 3
        assert overlaps.min() > least
