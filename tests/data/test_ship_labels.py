"""SSDD's two releases in each layout, HRSID and OpenSARShip."""

from xml.etree import ElementTree

import numpy as np
import pytest

from c_afbifpn.data import load_dataset
from c_afbifpn.labels.folder import read_folder

from .layouts import coco_json, picture, write

OFFICIAL = "SSDD's official 2021 boxes"


def test_an_official_box_is_its_outlines_extent(datasets):
    dataset = load_dataset("ssdd_test")
    assert dataset.release == OFFICIAL
    ships = [ship for record in dataset.records for ship in record["annotations"]]
    for ship in ships:
        outline = np.reshape(ship["segmentation"], (-1, 2))
        assert ship["bbox"] == pytest.approx([*outline.min(0), *outline.max(0)], abs=1)
        assert len(ship["rotated_box"]) == 8
    second = load_dataset("ssdd_train").records[0]
    assert (second["image_id"], second["annotations"][0]["bbox"]) == (
        "000002",
        [211, 152, 261, 167],
    )


@pytest.mark.parametrize(
    ("dropped", "fewer", "release", "left"),
    [
        (["segm", "rotated_bndbox"], 0, OFFICIAL, 211),
        (["segm", "rotated_bndbox", "bbox_w", "bbox_h"], 0, OFFICIAL, 211),
        (["bndbox", "rotated_bndbox"], 0, OFFICIAL, 211),
        (["bndbox", "segm"], 0, "the bounds of SSDD's official rotated boxes", 210),
        (["segm", "rotated_bndbox", "bbox_w", "bbox_h"], 47, "SSDD's earlier boxes", 210),
    ],
)
def test_each_release_is_named_and_read_as_it_means(
    dropped, fewer, release, left, datasets, tmp_path
):
    earlier = bool(fewer)
    (tmp_path / "JPEGImages").symlink_to(datasets / "SSDD/JPEGImages")
    for path in (datasets / "SSDD/Annotations").glob("*.xml"):
        tree = ElementTree.parse(path).getroot()
        for parent in list(tree.iter()):
            parent[:] = [child for child in parent if child.tag not in dropped]
        for start in (*tree.iter("xmin"), *tree.iter("ymin")) if earlier else ():
            start.text = str(max(int(start.text), 1))  # That release counts from 1.
        if fewer and len(tree.findall("object")) > 1:
            tree.remove(tree.findall("object")[-1])
            fewer -= 1
        write(tmp_path / "Annotations" / path.name, ElementTree.tostring(tree))
    image = read_folder(tmp_path).splits["all"].images[1]
    assert (image.release[: len(release)], image.boxes[0].corners[0]) == (release, left)


def test_hrsid_in_its_makers_layout_gets_a_validation_split_of_whole_scenes(tmp_path, monkeypatch):
    root, ship = tmp_path / "HRSID/HRSID_JPG", [("ship", [8, 5, 16, 25])]
    train = {f"P{scene:04}_{x}_800_0_800.jpg": ship for scene in range(16) for x in (0, 600)}
    test = {"P0099_0_800_0_800.jpg": ship}
    for name, images in (
        ("train2017", train),
        ("test2017", test),
        ("train_test2017", train | test),
    ):
        write(root / f"annotations/{name}.json", coco_json(images, {"ship": 1}))
    for name in ("inshore", "offshore"):
        write(root / f"inshore_offshore/{name}.json", coco_json(test, {"ship": 1}))
    for name in train | test:
        picture(root / "JPEGImages" / name)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    fit, val, held = (
        [r["file_name"].rpartition("/")[2][:5] for r in load_dataset(f"hrsid_{split}").records]
        for split in ("train", "val", "test")
    )
    assert (len(fit), len(val), held, set(fit) & set(val)) == (28, 4, ["P0099"], set())


def test_opensarship_is_split_by_product(datasets):
    splits = [load_dataset(f"opensarship_{split}").records for split in ("train", "val", "test")]
    products = [{r["image_id"].partition("/")[0] for r in split} for split in splits]
    assert (list(map(len, splits)), list(map(len, products))) == ([148, 26, 144], [2, 1, 1])
    assert len(set.union(*products)) == 4
    ship = next(r for r in splits[0] if r["image_id"].endswith("x1673_y6973.tif:VV"))
    assert ship["band"] == 2
    assert ship["annotations"][0]["hull"] == pytest.approx(
        np.array([-12, -21]) * 19 / 24.187, abs=0.01
    )
