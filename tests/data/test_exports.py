"""Folders as Ultralytics, CVAT, Label Studio, Roboflow and DOTA have them."""

import json
import os

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely.affinity import rotate

from c_afbifpn import register_dataset
from c_afbifpn.data import load_dataset
from c_afbifpn.errors import InputWarning, UserError
from c_afbifpn.labels.files import Box

from ..support import UTM, command
from .layouts import HEIGHT, WIDTH, coco_json, picture, write

BOX, LINE = [20, 10, 60, 30], "0 0.5 0.4 0.5 0.4"
SHIP = [("ship", BOX)]
TURNED = [("ship", [30, 0, 50, 40])]  # by a right angle
CORNERS = "40 10 60 20 40 30 20 20"
SHARES = "0.5 0.2 0.75 0.4 0.5 0.6 0.25 0.4"


def build(root, files):
    """None stands for an image, and a YOLO line is put where `images/` has its labels."""
    for name, content in files.items():
        if name.endswith(".jpg"):
            picture(root / name)
            name = name.replace("images/", "labels/").removesuffix("jpg") + "txt"
        if content is not None:
            write(root / name, content)


def read(root, split):
    dataset = load_dataset(f"{root}:{split}")
    assert len({record["image_id"] for record in dataset.records}) == len(dataset.records)
    return {
        os.path.relpath(r["file_name"], root): [
            (dataset.classes[a["category_id"]], a["bbox"]) for a in r["annotations"]
        ]
        for r in dataset.records
    }


def xml(box=BOX, head="", inside="", size=(WIDTH, HEIGHT)):
    ends = "".join(
        f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    head += "<size><width>{}</width><height>{}</height></size>".format(*size)
    item = f"<object><name>ship</name><bndbox>{ends}</bndbox>{inside}</object>"
    return f'<?xml version="1.0"?>\n<annotation>{head}{item}</annotation>'


def coco(name="a.jpg", **extra):
    content = json.loads(coco_json({name: SHIP}, {"ship": 1}))
    content["annotations"][0] |= extra
    return json.dumps(content)


def yaml(train):
    return {"data.yaml": f"names: [ship]\n{train}"}


A, FROM_ONE = "images/train/a.jpg", [21, 11, 60, 30]
CVAT_TURN = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"
# files, split, what it holds
READ = {
    "a list is the split": (
        {A: LINE, "images/train/b.jpg": LINE, "lists/x.txt": f"./../{A}"}
        | yaml("train: lists/x.txt"),
        "train",
        {A: SHIP},
    ),
    "folders and lists together, at any depth": (
        {"images/n/x/a.jpg": LINE, "s/images/a.jpg": LINE, "s.txt": "s/images/a.jpg"}
        | yaml("train:\n- images/n\n- s.txt"),
        "train",
        {"images/n/x/a.jpg": SHIP, "s/images/a.jpg": SHIP},
    ),
    "val is another folder": (
        {A: LINE, "images/val/b.jpg": LINE, "images/test/c.jpg": LINE}
        | yaml("train: images/train\nval: images/test"),
        "valid",
        {"images/test/c.jpg": SHIP},
    ),
    "path leads to the data": (
        {f"set/{A}": LINE} | yaml("path: set\ntrain: images/train"),
        "train",
        {f"set/{A}": SHIP},
    ),
    "another machine's paths": (
        {"images/n/a.jpg": LINE, A: LINE} | yaml("path: C:\\data\ntrain: C:\\data\\images\\n"),
        "train",
        {"images/n/a.jpg": SHIP},
    ),
    "Roboflow's missing splits": (
        {"train/images/a.jpg": LINE, "README.roboflow.txt": "Resize to 80 x 50"}
        | yaml("train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        "all",
        {"train/images/a.jpg": SHIP},
    ),
    "one name in two folders": (
        {"images/x/a.jpg": LINE, "images/y/a.jpg": None, "val.txt": "/old/images/y/a.jpg"},
        "val",
        {"images/y/a.jpg": []},
    ),
    "CVAT's Darknet": (
        {
            "obj_train_data/a.jpg": LINE,
            "obj.names": "ship",
            "train.txt": "data/obj_train_data/a.jpg",
        },
        "train",
        {"obj_train_data/a.jpg": SHIP},
    ),
    "CVAT's Ultralytics, with a track": (
        {A: f"{LINE} 7", "Train.txt": f"data/{A}"} | yaml("path: .\nTrain: Train.txt"),
        "train",
        {A: SHIP},
    ),
    "Label Studio's own numbers": (
        {"images/a.jpg": "3" + LINE[1:], "classes.txt": "ship"}
        | {"notes.json": '{"categories": [{"id": 3, "name": "ship"}]}'},
        "all",
        {"images/a.jpg": SHIP},
    ),
    "names for each split": (
        {"train/images/a.jpg": LINE, "train/classes.txt": "ship\nbuoy"}
        | {"val/images/a.jpg": "1" + LINE[1:], "val/labels/classes.txt": "buoy\nship"},
        "val",
        {"val/images/a.jpg": SHIP},
    ),
    "keypoints": ({A: f"{LINE} .1 .1 .9 .9"} | yaml("kpt_shape: [2, 2]"), "train", {A: SHIP}),
    "unstated keypoints": ({A: f"{LINE} .1 .1 2 .9 .9 2"} | yaml(""), "train", {A: SHIP}),
    "a repeated line": ({A: f"{LINE}\n{LINE}"} | yaml(""), "train", {A: SHIP}),
    "nc alone": ({A: LINE, "data.yaml": "nc: 2\ntrain: images/train"}, "train", {A: [("0", BOX)]}),
    "YOLO-OBB": ({A: f"0 {SHARES}"} | yaml(""), "train", {A: SHIP}),
    "DOTA": (
        {
            "train/images/a.jpg": None,
            "train/labelTxt/a.txt": f"imagesource:x\ngsd:1\n{CORNERS} ship 0",
        },
        "train",
        {"train/images/a.jpg": SHIP},
    ),
    "VOC from 0": (
        {"a.jpg": None, "a.xml": xml(), "b.jpg": None, "b.xml": xml([5, 0, 9, 9])},
        "all",
        {"a.jpg": SHIP, "b.jpg": [("ship", [5, 0, 9, 9])]},
    ),
    "CVAT's VOC, in folders": (
        {"JPEGImages/x/a.jpg": None, "Annotations/x/a.xml": xml(inside=CVAT_TURN.format(0))}
        | {"JPEGImages/y/a.jpg": None, "Annotations/y/a.xml": xml(inside=CVAT_TURN.format(90))}
        | {"ImageSets/Main/Train.txt": "x/a\ny/a"},
        "train",
        {"JPEGImages/x/a.jpg": SHIP, "JPEGImages/y/a.jpg": TURNED},
    ),
    "Label Studio's VOC": (
        {
            "images/a.jpg": None,
            "Annotations/a.xml": xml(head="<owner><name>Label Studio</name></owner>"),
        },
        "all",
        {"images/a.jpg": SHIP},
    ),
    "Roboflow's VOC": (
        {"train/a.jpg": None}
        | {
            "train/a.xml": xml(np.add(BOX, 1), "<source><database>roboflow.com</database></source>")
        },
        "train",
        {"train/a.jpg": SHIP},
    ),
    "roLabelImg": (
        {
            "a.jpg": None,
            "a.xml": "<annotation><object><name>ship</name><robndbox><cx>40</cx><cy>20</cy>"
            "<w>40</w><h>20</h><angle>1.570796</angle></robndbox></object></annotation>",
        },
        "all",
        {"a.jpg": TURNED},
    ),
    "a size that the boxes disprove": (
        {"a.jpg": None, "a.xml": xml(FROM_ONE, size=(32, 32))},
        "all",
        {"a.jpg": SHIP},
    ),
    "CVAT's COCO": (
        {"images/default/a.jpg": None}
        | {"annotations/instances_default.json": coco(attributes={"rotation": 90.0})},
        "all",
        {"images/default/a.jpg": TURNED},
    ),
    "Label Studio's COCO": (
        {"images/a b.jpg": None, "result.json": coco("/data/local-files/?d=ships%2Fa%20b.jpg")},
        "all",
        {"images/a b.jpg": SHIP},
    ),
    "an outline with no box": (
        {"a.jpg": None, "x.json": coco(bbox=[], segmentation=[list(map(int, CORNERS.split()))])},
        "all",
        {"a.jpg": SHIP},
    ),
    "a run among the data": (
        {A: LINE, "run/config.yaml": "", "run/log.txt": "", "run/truth.json": coco()} | yaml(""),
        "train",
        {A: SHIP},
    ),
}


@pytest.mark.parametrize("case", READ)
def test_a_folder_is_read_as_its_tool_means_it(case, tmp_path):
    files, split, expected = READ[case]
    build(tmp_path, files)
    assert read(tmp_path, split) == expected
    left_out = case in ("a list is the split", "val is another folder", "another machine's paths")
    assert bool(load_dataset(f"{tmp_path}:{split}").remarks) == left_out


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({A: LINE} | yaml("train: reviewed.txt"), "names reviewed.txt for train, which is missing"),
        ({A: LINE} | yaml("train: [images/train, images/south]"), "names images/south"),
        ({A: LINE} | yaml("nc: 2"), "`nc` is 2, and it has 1 names"),
        ({A: LINE, "labels/train/classes.txt": "buoy\nship"} | yaml(""), "number the classes"),
        ({A: f"{LINE} .1 .1"} | yaml("kpt_shape: [2, 2]"), "4 numbers of keypoints"),
        ({A: f"{LINE} 0.93"}, "is not 'class x y width height'"),
        ({"images/a.jpg": LINE, "train.txt": "./images/x/a.jpg"}, "x/a.jpg, which is missing"),
        ({"train/a.jpg": None, "train/a.xml": xml(FROM_ONE, size=(160, 100))}, "labels are for"),
        (
            {"a.jpg": None, "train.json": coco_json({"x/a.jpg": SHIP, "y/a.jpg": []}, {"ship": 1})},
            "lists x/a.jpg and y/a.jpg",
        ),
        ({"a.jpg": None, "train.json": coco(score=0.8)}, r"detections.*train\.json"),
        (
            {"a.jpg": None, "annotations.xml": "<annotations><version>1.1</version></annotations>"},
            r"another format.*annotations\.xml",
        ),
    ],
)
def test_what_is_ambiguous_is_refused(files, message, tmp_path):
    build(tmp_path, files)
    with pytest.raises(UserError, match=message):
        read(tmp_path, "train")


def test_label_files_that_are_not_used_are_named(tmp_path, capsys):
    strays = {"train/found.json": coco(score=0.8), "old/a.txt": LINE, "old/b.geojson": "{}"}
    build(tmp_path, {"train/images/a.jpg": LINE, "notes.txt": "Ships."} | yaml("") | strays)
    with pytest.warns(InputWarning, match=r"not used: .*a\.txt"):
        register_dataset("with_strays", tmp_path, "train")
    assert read(tmp_path, "train") == {"train/images/a.jpg": SHIP}
    command("check", tmp_path)
    listed = capsys.readouterr().out.partition("not used: 3")[2]
    assert all(name in listed for name in strays)


def test_a_mask_from_cvat_is_no_crowd(tmp_path):
    painted = {"iscrowd": 1, "segmentation": {"counts": [9, 9, 3982], "size": [HEIGHT, WIDTH]}}
    files = {
        "train.json": coco(**painted, attributes={"occluded": False}),
        "val.json": coco(**painted),
    }
    build(tmp_path, {"a.jpg": None} | files)
    sets = (load_dataset(f"{tmp_path}:{split}") for split in ("train", "val"))
    assert [dataset.annotations[0]["iscrowd"] for dataset in sets] == [0, 1]


def test_dota_keeps_its_corners_and_flags(tmp_path):
    build(tmp_path, {"images/a.jpg": None, "labelTxt/a.txt": f"{CORNERS} oil tanker 1"})
    dataset = load_dataset(f"{tmp_path}:all")
    (ship,) = dataset.annotations
    assert (dataset.classes, ship["difficult"]) == (["oil tanker"], True)
    assert ship["rotated_box"] == list(map(int, CORNERS.split()))


@given(st.floats(1, 359))
def test_a_box_turns_clockwise_on_the_screen(degrees):
    expected = rotate(shapely.box(*BOX), degrees)  # anticlockwise where y points up
    turned = Box("ship", BOX).turned(degrees)
    assert (shapely.Polygon(np.reshape(turned.rotated, (4, 2))) & expected).area > 799.9
    assert turned.corners == pytest.approx(expected.bounds)


def test_check_names_an_image_above_the_limit(tmp_path, capsys):
    build(tmp_path, {"images/a.jpg": LINE, "labels/huge.txt": LINE})
    options = {"dtype": "uint8", "tiled": True, "sparse_ok": True, **UTM}
    rasterio.open(tmp_path / "images/huge.tif", "w", "GTiff", 20_000, 20_000, 1, **options).close()
    with pytest.raises(SystemExit):
        command("check", tmp_path)
    assert "huge.tif has over 150 megapixels" in capsys.readouterr().out
