import multiprocessing

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from c_afbifpn.config_file import load_config
from c_afbifpn.data import load_dataset
from c_afbifpn.data.loader import TrainBatches
from c_afbifpn.errors import UserError

from ..support import C_AFBIFPN
from .layouts import coco_json, write


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    """White rectangles on black, so that a box can be read back from the pixels."""
    folder, box = tmp_path_factory.mktemp("blocks"), [20, 10, 62, 28]
    pixels = np.zeros((50, 80), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    Image.fromarray(pixels).save(folder / "a.png")
    write(folder / "train.json", coco_json({"a.png": [("ship", box)]}, {"ship": 1}))
    return load_dataset(f"{folder}:train").records


def bright_boxes(image):
    stats = cv2.connectedComponentsWithStats((image[0].numpy() > 127).astype(np.uint8))[2][1:]
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])


@given(st.integers(0, 999), st.sampled_from([0, 48, 128]))
def test_boxes_follow_the_pixels_through_augmentation(blocks, iteration, patch):
    options = ["INPUT.PATCH.SIZE", patch, "INPUT.MIN_SIZE_TRAIN", [40, 90]]
    for item in plain_batches(blocks, *options)(iteration):
        boxes = item["instances"].gt_boxes.tensor.numpy()
        assert boxes.shape == (1, 4)
        assert boxes == pytest.approx(bright_boxes(item["image"]), abs=1)


@given(st.integers(0, 999))
def test_each_part_of_a_mosaic_has_its_box(blocks, iteration):
    options = ["INPUT.PATCH.SIZE", 400, "INPUT.PATCH.MOSAIC", 1, "INPUT.PATCH.SCALE", [0.5, 1]]
    for item in plain_batches(blocks, *options, "SOLVER.IMS_PER_BATCH", 2)(iteration):
        boxes, bright = item["instances"].gt_boxes.tensor.numpy(), bright_boxes(item["image"])
        assert len(boxes) == len(bright) == 4
        assert np.abs(boxes[:, None] - bright).max(2).min(0).max() <= 1


@pytest.fixture(scope="module")
def hull(tmp_path_factory):
    """A white diamond of 60 x 16 px, with its outline."""
    path, outline = tmp_path_factory.mktemp("hull") / "a.png", [20, 50, 50, 42, 80, 50, 50, 58]
    y, x = np.indices((100, 100)) + 0.5
    Image.fromarray(np.where(abs(x - 50) / 30 + abs(y - 50) / 8 < 1, 255, 30).astype("B")).save(
        path
    )
    ship = {"bbox": [20, 42, 80, 58], "category_id": 0, "segmentation": [outline]}
    return [{"file_name": str(path), "annotations": [ship]}]


@given(st.integers(0, 999), st.sampled_from([0.0, 1.0]))
def test_turned_and_pasted_ships_keep_their_boxes_and_axes(hull, iteration, paste):
    options = ["INPUT.PATCH.ROTATE", 1, "INPUT.PATCH.UNZOOMED", 1, "INPUT.PATCH.SIZE", 140]
    for item in plain_batches(hull, *options, "INPUT.PATCH.PASTE", paste)(iteration):
        ships, bright = item["instances"], item["image"][0].numpy() > 127
        x0, y0, x1, y1 = ships.gt_boxes.tensor[0].tolist()
        if len(ships) == 1:
            ys, xs = np.nonzero(bright)
            assert [x0, y0, x1, y1] == pytest.approx(
                [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], abs=3
            )
        assert ships.gt_hulls[0, :2].norm() == pytest.approx(58)
        for middle, axis in zip(ships.gt_boxes.get_centers(), ships.gt_hulls[:, :2], strict=True):
            if axis.norm() > 18:
                x, y = (middle + torch.tensor([[-0.25], [0], [0.25]]) * axis).long().T
                assert bright[y, x].all()


def test_flips_do_not_mirror_a_data_sets_offset(blocks):
    shifted = [blocks[0] | {"label_offset": 3.0}]
    shifted[0]["annotations"] = [blocks[0]["annotations"][0] | {"bbox": [17, 7, 59, 25]}]
    for item in plain_batches(shifted, "INPUT.PATCH.UNZOOMED", 1)(0):
        assert (item["instances"].gt_boxes.tensor.numpy() + 3 == bright_boxes(item["image"])).all()


def test_processes_share_one_batch(chips):
    cfg, records = (
        load_config("SSDD/ship_lite.yaml", ["SEED", 3]),
        load_dataset(f"{chips}:train").records,
    )
    whole, half = TrainBatches(cfg, records)(5), TrainBatches(cfg, records, 1, 2)(5)
    assert all(a["image"].equal(b["image"]) for a, b in zip(whole[1::2], half, strict=True))
    assert not whole[0]["image"].equal(whole[1]["image"])


def test_worker_processes_make_the_same_batches(chips):
    cfg = load_config("SSDD/ship_lite.yaml", ["SEED", 3, "DATALOADER.NUM_WORKERS", 2])
    batches = TrainBatches(cfg, load_dataset(f"{chips}:train").records)
    made = zip(range(2, 7), batches.ahead(range(2, 7), torch.device("cuda")), strict=True)
    for iteration, batch in made:
        assert len(multiprocessing.active_children()) == 2
        for a, b in zip(batch, batches(iteration), strict=True):
            assert a["image"].equal(b["image"])
            assert a["instances"].gt_boxes.tensor.equal(b["instances"].gt_boxes.tensor)
    assert not multiprocessing.active_children()


def test_a_worker_process_names_a_damaged_image(blocks, tmp_path):
    (damaged := tmp_path / "damaged.png").write_bytes(b"no image")
    cfg = load_config("SSDD/ship_lite.yaml", ["SEED", 3, "DATALOADER.NUM_WORKERS", 2])
    batches = TrainBatches(cfg, [{**blocks[0], "file_name": str(damaged)}])
    with pytest.raises(UserError, match=r"damaged\.png is damaged"):
        next(batches.ahead(range(3), torch.device("cuda")))


def plain_batches(records, *options):
    plain = ["INPUT.TONE.PROBABILITY", 0, "INPUT.PATCH.MOSAIC", 0, "INPUT.PATCH.BACKGROUND", 0]
    return TrainBatches(load_config("SSDD/ship_lite.yaml", [*plain, *options, "SEED", 0]), records)


@pytest.mark.parametrize("name", ["SSDD/ship_lite.yaml", C_AFBIFPN])
def test_sar_recipes_show_pixels_as_sharp_as_at_test_time(blocks, name):
    share = load_config(name).INPUT.PATCH.UNZOOMED
    batches = plain_batches(blocks, "INPUT.PATCH.UNZOOMED", share)
    images = [item["image"] for iteration in range(20) for item in batches(iteration)]
    assert 0.3 < np.mean([len(image.unique()) == 2 for image in images]) < 0.7


@pytest.mark.parametrize("patch", [0, 128])
def test_the_last_iterations_keep_the_top_left_corner(blocks, patch):
    options = ["INPUT.FLIP_UNTIL", 0.5, "SOLVER.MAX_ITER", 20, "INPUT.PATCH.UNZOOMED", 1]
    batches = plain_batches(blocks, *options, "INPUT.PATCH.SIZE", patch)

    def boxes(iterations):
        items = [item for iteration in iterations for item in batches(iteration)]
        return {tuple(item["instances"].gt_boxes.tensor[0].tolist()) for item in items}

    assert len(boxes(range(10))) == 8
    assert boxes(range(10, 20)) == {(20, 10, 62, 28), (10, 20, 28, 62)}
