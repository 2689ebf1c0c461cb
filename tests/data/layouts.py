"""Writes one small data set in each layout that users have."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 80, 50
CLASSES = ["boat", "buoy"]
DATA = {
    "train": {
        "a one.jpg": [("buoy", [0, 4, 20, 30]), ("boat", [40, 10, 80, 50])],
        "b.船.JPG": [("boat", [8, 5, 16, 25])],
        "c.png": [],
    },
    "val": {"d.jpg": [("buoy", [24, 15, 48, 35])]},
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def picture(path, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(path.name.encode())).integers(0, 256, size[::-1], np.uint8)
    Image.fromarray(noise).save(path, **options)


def stem(name):
    return name.rpartition(".")[0]


def coco_json(images, ids):
    annotations = [
        {"image_id": i, "category_id": ids[name], "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for i, objects in enumerate(images.values())
        for name, (x0, y0, x1, y1) in objects
    ]
    categories = [{"id": i, "name": name, "supercategory": "things"} for name, i in ids.items()]
    return json.dumps(
        {
            "images": [
                {"id": i, "file_name": name, "width": WIDTH, "height": HEIGHT}
                for i, name in enumerate(images)
            ],
            "annotations": [{"id": i, **item} for i, item in enumerate(annotations)],
            "categories": categories,
        }
    )


def voc_xml(objects, rotated=False):
    def box(x0, y0, x1, y1):
        if rotated:
            points = [(x0, y0 + 3), (x1 - 2, y0), (x1, y1 - 2), (x0 + 3, y1)]  # from 0, as in SSDD
            corners = "".join(
                f"<x{i}>{x}</x{i}><y{i}>{y}</y{i}>" for i, (x, y) in enumerate(points, 1)
            )
            return f"<rotated_bndbox>{corners}</rotated_bndbox>"
        start = f"<xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
        return f"<bndbox>{start}<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox>"

    part = f"<part><name>mast</name>{box(1, 1, 9, 9)}</part>"
    items = "".join(f"<object>{part}<name>{name}</name>{box(*b)}</object>" for name, b in objects)
    wrong = "<filename>d.jpg</filename><size><width>0</width><height>999</height></size>"
    return f"<annotation>{wrong}{items}</annotation>"


def yolo_text(objects):
    return "\r\n".join(
        f"{CLASSES.index(name)} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
        f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}"
        for name, (x0, y0, x1, y1) in objects
    )


def coco(images_at, json_at):
    def build(root, data=DATA):
        # Ids start at 0, have gaps, and differ between the splits.
        for (split, images), ids in zip(data.items(), [(0, 3, 7), (5, 2, 0)], strict=True):
            ids = dict(zip(["things", *CLASSES], ids, strict=True))
            write(root / json_at.format(split), b"\xef\xbb\xbf" + coco_json(images, ids).encode())
            for name in images:
                picture(root / images_at.format(split) / name)

    return build


def per_image(images_at, labels_at, suffix, text, lists_at=None, extra=None):
    def build(root, data=DATA):
        for split, images in data.items():
            for name, objects in images.items():
                picture(root / images_at.format(split) / name)
                if objects or lists_at:
                    write(root / labels_at.format(split) / (stem(name) + suffix), text(objects))
            if lists_at:
                lines = map(stem, images) if suffix == ".xml" else (f"C:\\x\\{n}" for n in images)
                write(root / lists_at.format(split), "\ufeff" + " \r\n".join(lines) + "\r\n\r\n")
        for name, content in (extra or {}).items():
            write(root / name, content)

    return build


NAMES = {"data.yaml": "path: /home/nobody/data\ntrain: ../train/images\nnames: [boat, buoy]"}
LAYOUTS = {
    "coco": coco("{}2017", "annotations/instances_{}2017.json"),
    "coco_style": coco("images/{}", "annotations/{}.json"),
    "coco_roboflow": coco("{}", "{}/_annotations.coco.json"),
    "voc": per_image(
        "JPEGImages",
        "Annotations",
        ".xml",
        voc_xml,
        "ImageSets/Main/{}.txt",
        {"ImageSets/Main/boat_train.txt": "c -1\n"},
    ),
    "voc_style": per_image("JPEGImages_{}", "Annotations_{}", ".xml", voc_xml),
    "voc_roboflow": per_image("{}", "{}", ".XML", voc_xml),
    "voc_rotated": per_image("{}/images", "{}/annotations", ".xml", lambda o: voc_xml(o, True)),
    "yolo": per_image("images/{}", "labels/{}", ".txt", yolo_text, extra=NAMES),
    "yolo_roboflow": per_image("{}/images", "{}/labels", ".txt", yolo_text, extra=NAMES),
    "yolo_lists": per_image(
        "images", "labels", ".txt", yolo_text, "{}.txt", {"classes.txt": "boat\nbuoy"}
    ),
}
