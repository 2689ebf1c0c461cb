import multiprocessing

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


@given(st.integers(0, 999), st.sampled_from([0, 48, 128]))
def test_boxes_follow_the_pixels_through_augmentation(blocks, iteration, patch):
    options = [
        "INPUT.PATCH.SIZE",
        patch,
        "INPUT.TONE.PROBABILITY",
        0,
        "INPUT.MIN_SIZE_TRAIN",
        [40, 90],
    ]
    cfg = load_config("SSDD/ship_lite.yaml", [*options, "INPUT.PATCH.MOSAIC", 0, "SEED", 0])
    for item in TrainBatches(cfg, blocks)(iteration):
        ys, xs = np.nonzero(item["image"][0].numpy() > 127)
        for box in item["instances"].gt_boxes.tensor.numpy():
            assert box == pytest.approx([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], abs=1)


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
