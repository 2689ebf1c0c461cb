import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.structures import Boxes, Instances
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import roi_align

from c_afbifpn import Detector, model_zoo
from c_afbifpn.config_file import load_config
from c_afbifpn.layers.crops import crops
from c_afbifpn.modeling.build import build_detector
from c_afbifpn.modeling.ship_refiner import Refined, Refiner
from c_afbifpn.weights import read_weights

from ..data.layouts import coco_json, write
from ..support import UTM, iou, train, write_raster


@given(st.integers(0, 99), st.sampled_from([1, 3]))
def test_crops_of_a_smooth_image_equal_roi_align(seed, count):
    torch.manual_seed(seed)
    images = torch.nn.functional.interpolate(torch.rand(count, 1, 4, 5), (128, 160), mode="bicubic")
    centres, sides = torch.rand(6, 2) * 20 + 54, torch.rand(6, 2) * 90 + 5
    owners = torch.randint(count, (6,))
    boxes = torch.cat([owners[:, None], centres - sides / 2, centres + sides / 2], dim=1)
    expected = roi_align(images, boxes, 16, aligned=True)
    torch.testing.assert_close(
        crops(images, owners, centres, sides, 16), expected, atol=0.01, rtol=0
    )


@given(st.floats(-1.5, 1.5), st.floats(5, 200))
def test_a_hull_comes_back_from_a_stretched_crop(angle, length):
    axis, sides = length * np.array([np.cos(angle), np.sin(angle)]), np.array([90.0, 40.0])
    turn = np.arctan2(*(axis / sides)[::-1])
    hull = [np.log(np.hypot(*axis / sides)), 0.6 * np.cos(2 * turn), 0.6 * np.sin(2 * turn)]
    refined = Refined(None, None, None, torch.tensor([hull]), torch.tensor(sides[None]))
    assert refined.axes()[0].numpy() == pytest.approx(axis, abs=0.01)


@torch.no_grad()
def test_with_two_views_a_transposed_image_gives_the_transposed_answer():
    torch.manual_seed(0)
    refiner = Refiner((16, 16), 32, 2, two_views=True).eval()
    torch.nn.init.normal_(refiner.geometry.weight, std=0.1)
    image, owners = torch.rand(1, 1, 90, 120) * 255, torch.zeros(2).long()
    boxes, swap = torch.tensor([[30.0, 35, 55, 45], [60, 30, 70, 50]]), [1, 0, 3, 2]
    plain, turned = refiner(image, owners, boxes), refiner(image.mT, owners, boxes[:, swap])
    assert (plain.boxes - boxes).abs().max() > 0.1
    torch.testing.assert_close(turned.boxes[:, swap], plain.boxes, atol=0.01, rtol=0)
    torch.testing.assert_close(turned.logits, plain.logits, atol=0.001, rtol=0)
    x, y = plain.axes().T
    torch.testing.assert_close(turned.axes().prod(1), x * y, atol=0.1, rtol=0.01)
    torch.testing.assert_close(turned.axes()[:, 0].abs(), y.abs(), atol=0.05, rtol=0)


def test_a_batch_with_no_ships_trains_every_parameter():
    model = build_detector(load_config("ship.yaml", ["MODEL.DEVICE", "cpu"]))
    empty = Instances((64, 64), gt_boxes=Boxes(torch.zeros(0, 4)), gt_classes=torch.zeros(0).long())
    sum(
        model([{"image": torch.randint(99, (3, 64, 64)), "instances": empty}] * 2).values()
    ).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_the_stock_predictor_finds_ships_in_unscaled_pixels(sea):
    predictor = DefaultPredictor(model_zoo.get_config("ship.yaml", trained=True))
    found = predictor(sea[0].clip(0, 255).astype(np.uint8)[..., None].repeat(3, 2))["instances"]
    assert iou(sea[1], found.pred_boxes.tensor[: len(sea[1])].cpu()).max(1).min() > 0.5


def test_fine_tuning_learns_two_classes_and_keeps_their_coarse_pixels(tmp_path):
    rng, place = (
        np.random.default_rng(0),
        UTM | {"transform": UTM["transform"] @ UTM["transform"].scale(4)},
    )
    objects = [("long", [6, 8, 40, 16]), ("round", [54, 28, 68, 42])]
    pixels = rng.rayleigh(20, (50, 80)).astype(np.float32)
    for _, (x0, y0, x1, y1) in objects:
        pixels[y0:y1, x0:x1] *= 15
    data = tmp_path / "data"
    for split in ("train", "val"):
        write(data / f"{split}.json", coco_json({"a.tif": objects}, {"long": 1, "round": 2}))
    write_raster(data / "a.tif", pixels, **place)
    options = ["MODEL.WEIGHTS", "c_afbifpn://ship.safetensors", "INPUT.PATCH.SIZE", 0, "SEED", 0]
    train(data, tmp_path / "run", *options, "SOLVER.MAX_ITER", 70, config="ship.yaml")
    assert read_weights(tmp_path / "run/model.safetensors").settings["INPUT.PIXEL_METRES"] == [
        2,
        40,
    ]
    found = Detector(tmp_path / "run", device="cpu")(data / "a.tif")
    best = iou([box for _, box in objects], found.boxes).argmax(1)
    assert [found.class_names[i] for i in found.classes[best]] == ["long", "round"]
    assert found.length_m is None  # Boxes alone teach no lengths for these classes.
