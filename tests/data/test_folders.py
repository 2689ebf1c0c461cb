import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from PIL import Image

from c_afbifpn import register_dataset
from c_afbifpn.data import load_dataset, read_image
from c_afbifpn.data.builtin import ssdd_number
from c_afbifpn.errors import UserError
from c_afbifpn.labels.duplicates import find_duplicates

from ..support import command
from .layouts import CLASSES, DATA, LAYOUTS, coco_json, picture, voc_xml, write, yolo_text


def contents(dataset):
    return {
        r["file_name"].rpartition("/")[2]: [
            (dataset.classes[a["category_id"]], a["bbox"]) for a in r["annotations"]
        ]
        for r in dataset.records
    }


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("nesting", [".", "export/export"])
def test_every_layout_gives_the_same_boxes(layout, nesting, tmp_path):
    LAYOUTS[layout](tmp_path / nesting)
    for split, images in DATA.items():
        dataset = load_dataset(f"{tmp_path}:{split}")
        assert (dataset.classes, contents(dataset)) == (CLASSES, images)


def test_register_dataset(tmp_path):
    LAYOUTS["coco_roboflow"](tmp_path)
    register_dataset("registered_val", tmp_path, "valid")
    assert MetadataCatalog.get("registered_val").thing_classes == CLASSES
    assert DatasetCatalog.get("registered_val")[0]["annotations"][0]["category_id"] == 1
    with pytest.raises(UserError, match="already registered"):
        register_dataset("registered_val", tmp_path, "train")


def test_boxes_are_clipped_and_empty_ones_dropped(tmp_path):
    objects = [("boat", box) for box in ([-9, 40, 20, 70], [5, 5, 5, 9], [90, 0, 99, 9])]
    picture(tmp_path / "a.jpg")
    write(tmp_path / "train.json", coco_json({"a.jpg": objects}, {"boat": 1}))
    assert contents(load_dataset(f"{tmp_path}:train")) == {"a.jpg": [("boat", [0, 40, 20, 50])]}


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled_upright", [True, False])
def test_boxes_follow_exif_rotation(orientation, labelled_upright, tmp_path):
    def bright_box(pixels):
        ys, xs = np.nonzero(pixels[..., 0] > 128)
        return [int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1]

    stored = np.zeros((80, 50) if labelled_upright else (50, 80), np.uint8)
    stored[8:16, 24:48] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    upright = read_image(tmp_path / "a.jpg")
    assert upright.shape[:2] == stored.shape[::-1]
    box = bright_box(upright if labelled_upright else stored[..., None])
    write(tmp_path / "train.json", coco_json({"a.jpg": [("boat", box)]}, {"boat": 1}))
    assert contents(load_dataset(f"{tmp_path}:train")) == {"a.jpg": [("boat", bright_box(upright))]}


@pytest.mark.parametrize(
    ("layout", "file", "content", "message"),
    [
        ("coco_style", "annotations/train.json", '{"images": [', r"train\.json is not valid COCO"),
        ("coco_style", "annotations/train.json", '{"annotations": []}', "'categories' is missing"),
        ("coco_style", "images/train/c.png", None, r"lists the image c\.png"),
        ("coco_style", "images/train/c.png", "text", r"c\.png is damaged"),
        ("voc", "Annotations/c.xml", "<annotation>", r"c\.xml is not valid VOC"),
        ("voc", "Annotations/c.xml", None, "lists c, which has no XML"),
        ("voc", "Annotations/c.xml", voc_xml([("boat", [1, 1, "nan", 3])]), "not finite"),
        ("voc", "ImageSets/Main/train.txt", "c".encode("utf-16"), "not UTF-8"),
        ("yolo", "labels/train/c.txt", "0 10 10 4 4", "in pixels"),
        ("yolo", "labels/train/c.txt", "2 .5 .5 .1 .1", "not among the 2 names"),
        ("yolo", "labels/train/c.txt", "0 .5 .5 .1", "is not 'class x y width height'"),
        ("yolo", "labels/train/lost.txt", "0 .5 .5 .1 .1", r"lost\.txt has no image"),
        ("yolo", "data.yaml", "names: [a", r"data\.yaml is not valid"),
    ],
)
def test_a_broken_file_is_named(layout, file, content, message, tmp_path):
    LAYOUTS[layout](tmp_path)
    (tmp_path / file).unlink() if content is None else write(tmp_path / file, content)
    with pytest.raises(UserError, match=message):
        load_dataset(f"{tmp_path}:train")


def test_a_missing_image_is_not_replaced_by_the_one_in_a_wrong_filename(tmp_path):
    LAYOUTS["voc"](tmp_path)
    (tmp_path / "JPEGImages/a one.jpg").unlink()
    with pytest.raises(UserError, match=r"a one\.xml has no image"):
        load_dataset(f"{tmp_path}:train")


def test_an_image_resized_after_labelling_is_refused(tmp_path):
    LAYOUTS["coco_style"](tmp_path)
    picture(tmp_path / "images/val/d.jpg", (40, 25))
    with pytest.raises(UserError, match=r"labels are for \(80, 50\)"):
        load_dataset(f"{tmp_path}:val")


def test_unknown_names_get_a_suggestion(tmp_path):
    LAYOUTS["yolo"](tmp_path)
    for name, message in [("ssdd_tset", "mean ssdd_test"), (f"{tmp_path}:trian", "mean train")]:
        with pytest.raises(UserError, match=message):
            load_dataset(name)


@pytest.mark.parametrize("layout", ["official", "no_lists", "empty_lists", "yolo"])
def test_ssdd_is_found_in_its_layouts(layout, tmp_path, monkeypatch):
    ship = [("ship", [8, 5, 16, 25])]
    data = {"train": {"000002.jpg": ship}, "test": {"000001.jpg": ship, "000019.jpg": ship}}
    root = tmp_path / "SSDD"
    for split, images in data.items():
        for name in images:
            if layout == "official":
                for kind, box in (("BBox", ship), ("RBox", [])):
                    style = root / f"Official-SSDD-OPEN/Official-SSDD-OPEN/{kind}_SSDD/coco_style"
                    picture(style / "images" / split / name)
                    content = coco_json(dict.fromkeys(images, box), {"ship": 0})
                    write(style / f"annotations/{split}.json", content)
            elif layout == "yolo":
                picture(root / "images" / split / name)
                write(
                    root / "labels" / split / f"{name[:-4]}.txt", yolo_text([("boat", ship[0][1])])
                )
            else:
                picture(root / "JPEGImages" / name)
                write(root / f"Annotations/{name[:-4]}.xml", voc_xml(ship))
        if layout == "empty_lists":
            write(root / f"ImageSets/Main/{split}.txt", "")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    assert {split: contents(load_dataset(f"ssdd_{split}")) for split in data} == data


@pytest.mark.parametrize(
    ("name", "images", "boxes"),
    [
        ("ssdd_train", 928, 2041),
        ("ssdd_test", 232, 546),
        ("ssdd_test_inshore", 46, 172),
        ("ssdd_test_offshore", 186, 374),
        ("hrsid_train", 290, 811),
        ("hrsid_val", 56, 189),
        ("hrsid_test", 83, 361),
        ("aquarium_train", 448, 3324),
        ("aquarium_valid", 127, 909),
        ("aquarium_test", 63, 582),
    ],
)
def test_real_counts(name, images, boxes, datasets):
    records = load_dataset(name).records
    assert (len(records), sum(len(r["annotations"]) for r in records)) == (images, boxes)


def test_ssdd_val_shares_no_picture_with_fit(datasets):
    fit, val, train = (
        [r["file_name"] for r in load_dataset(f"ssdd_{s}").records] for s in ("fit", "val", "train")
    )
    assert sorted(map(ssdd_number, fit + val)) == list(map(ssdd_number, train))
    pairs = find_duplicates(read_image(path, colour=False) for path in val + fit)
    assert pairs
    assert all((i < len(val)) == (j < len(val)) for i, j in pairs)


def test_voc_subset(datasets):
    subset = load_dataset("voc2007_3class_100")
    assert (len(subset.records), subset.classes) == (100, ["bus", "car", "person"])
    assert all(record["annotations"] for record in subset.records)
    held_out = {r["file_name"] for r in load_dataset("voc2007_3class_100_val").records}
    assert held_out.isdisjoint(r["file_name"] for r in subset.records)


def test_check_reports_leaks_and_broken_files(tmp_path, capsys):
    root = tmp_path / "data"
    LAYOUTS["yolo"](root)
    Image.open(root / "images/train/c.png").save(root / "images/val/copy.jpg", quality=95)
    write(root / "images/val/bad.jpg", (root / "images/val/d.jpg").read_bytes()[:900])
    with pytest.raises(SystemExit, match="1"):
        command("check", root, "--sheet", tmp_path / "sheet.png")
    text = " ".join(capsys.readouterr().out.split())
    for expected in (
        "Layout: YOLO",
        "boxes 3 1",
        "val copy.jpg = train c.png",
        "bad.jpg is damaged",
    ):
        assert expected in text
    assert Image.open(tmp_path / "sheet.png").width > 1000


def test_check_finds_the_ten_leaks_of_ssdd(datasets, capsys):
    command("check", datasets / "SSDD")
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if " = " in line]
    numbers = [ssdd_number(words[1]) for words in lines]
    assert numbers == [1, 11, 229, 389, 501, 631, 639, 641, 739, 1121]
