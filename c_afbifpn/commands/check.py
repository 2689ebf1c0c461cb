"""Tell what a folder of labelled images holds, and what is wrong with it."""

import argparse
import sys
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from ..config_text import Settings, read_layers
from ..drawing import TRUE, WIDEST, draw_boxes, part_around, save_picture, sheet
from ..errors import UserError
from ..labels.duplicates import find_duplicates, read_thumbnail
from ..labels.files import WHOLE, LabelledImage, Labels
from ..labels.folder import Record, read_folder, to_record
from ..labels.unused import unused_files
from ..prefetch import prefetch
from ..scenes.resizing import resize_factor
from ..scenes.scene import open_scene

SHEET_IMAGES, SHEET_SIDE = 16, 384
LISTED = 50
DEFAULT_CONFIGS = ("SSDD/ship_lite.yaml", "Aquarium/retinanet_R_50_SE_GFPN.yaml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="scenes with vector labels, COCO, VOC, YOLO or DOTA")
    add("--config-file", help="whose anchors to compare with (default: one SAR, one photo config)")
    add(
        "--sheet",
        type=Path,
        metavar="PICTURE",
        help="draw labelled samples into a new .png or .jpg",
    )


def run(args: argparse.Namespace) -> None:
    configs = {
        n: _anchors(n) for n in ([args.config_file] if args.config_file else DEFAULT_CONFIGS)
    }
    if args.sheet and args.sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UserError(f"The sheet {args.sheet} must end in .png or .jpg.")
    labels = read_folder(args.folder)
    problems = [problem for split in labels.splits.values() for problem in split.problems]
    splits, thumbnails = _read_images(labels, problems)
    if args.sheet and args.sheet.resolve() in {Path(path).resolve() for path in thumbnails}:
        raise UserError(f"The sheet would overwrite the image {args.sheet}.")
    print(f"Layout: {labels.layout}\nClasses: {', '.join(labels.classes)}\n")
    for release in {record.get("release") for split in splits.values() for record in split} - {
        None
    }:
        print(f"Labels: {release}\n")
    _print_counts(labels, splits)
    records = list({r["file_name"]: r for split in splits.values() for r in split}.values())
    _print_sizes(records, configs)
    _print_leaks(splits, thumbnails)
    if args.sheet:
        _draw_sheet(records, labels.classes, args.sheet)
    unused = list(map(str, unused_files(Path(args.folder).expanduser(), labels)))
    _print_list("Labels that are not used", [*labels.remarks, *unused])
    problems = list(dict.fromkeys(problems))
    _print_list("Broken files", problems)
    if problems:
        sys.exit(1)


def _anchors(name: str) -> Settings:
    """A config's values, over Detectron2's defaults for those that place its anchors."""
    settings: Settings = {
        "INPUT.MIN_SIZE_TEST": 800,
        "INPUT.MAX_SIZE_TEST": 1333,
        "MODEL.ANCHOR_GENERATOR.SIZES": [[32, 64, 128, 256, 512]],
        "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.5, 1.0, 2.0]],
    }
    for _, layer in read_layers(name):
        settings |= layer
    return settings


def _inspect(image: LabelledImage, index: dict[str, int]) -> tuple[Record, np.ndarray] | str:
    try:
        record = to_record(image, index)  # First, because it refuses an image that is too large.
        return record, np.zeros((1, 1)) if image.scene else read_thumbnail(image.path)
    except UserError as error:
        return str(error)


def _read_images(
    labels: Labels, problems: list[str]
) -> tuple[dict[str, list[Record]], dict[str, np.ndarray]]:
    """The records of each split and a thumbnail of each file. What fails goes into `problems`."""
    inspect = partial(_inspect, index={name: i for i, name in enumerate(labels.classes)})
    # The splits of a VOC or YOLO folder share their parsed boxes, so each image is read once.
    images = {(i.path, id(i.boxes)): i for split in labels.splits.values() for i in split.images}
    results = tqdm(
        prefetch(inspect, images.values(), 4), total=len(images), leave=False, disable=None
    )
    outcome = dict(zip(images, results, strict=True))
    problems += [result for result in outcome.values() if isinstance(result, str)]
    read = {key: result for key, result in outcome.items() if not isinstance(result, str)}
    splits = {
        name: [read[key][0] for i in split.images if (key := (i.path, id(i.boxes))) in read]
        for name, split in labels.splits.items()
    }
    return splits, {record["file_name"]: small for record, small in read.values()}


def _print_counts(labels: Labels, splits: dict[str, list[Record]]) -> None:
    headings = ["images", "with no boxes", "boxes", "most in one image", "difficult or crowd"]
    columns = [
        [*headings, "empty or outside, dropped", *(f"class {name}" for name in labels.classes)]
    ]
    for name, records in splits.items():
        each = [len(record["annotations"]) for record in records]
        boxes = [annotation for record in records for annotation in record["annotations"]]
        files = {record["file_name"] for record in records}
        labelled = sum(len(i.boxes) for i in labels.splits[name].images if str(i.path) in files)
        ignored = sum(bool(box["difficult"] or box["iscrowd"]) for box in boxes)
        classes = Counter(box["category_id"] for box in boxes)
        counts = [len(each), each.count(0), len(boxes), max(each, default=0), ignored]
        counts += [labelled - len(boxes), *(classes[i] for i in range(len(labels.classes)))]
        columns.append(list(map(str, counts)))
    print(tabulate(zip(*columns, strict=True), ["Split", *splits]))


def _print_sizes(records: list[Record], configs: dict[str, Settings]) -> None:
    sized = [(r, a["bbox"]) for r in records for a in r["annotations"] if not a.get("point")]
    if not sized:
        return
    owners, boxes = [record for record, _ in sized], np.array([box for _, box in sized])
    sides = boxes[:, 2:] - boxes[:, :2]
    low, median, high = (f"{w:.0f} x {h:.0f}" for w, h in np.percentile(sides, [5, 50, 95], axis=0))
    print(f"\nBox sizes in pixels: median {median}; 5% are under {low} and 5% over {high}")
    for name, cfg in configs.items():
        if cfg.get("MODEL.META_ARCHITECTURE") == "ShipDetector":
            print(f"  {name}: it has no anchors")
            continue
        limits = cfg["INPUT.MIN_SIZE_TEST"], cfg["INPUT.MAX_SIZE_TEST"]
        scaled = sides * [[resize_factor(r["height"], r["width"], *limits)] for r in owners]
        sizes = np.unique(np.concatenate(cfg["MODEL.ANCHOR_GENERATOR.SIZES"]))
        roots = np.sqrt(np.unique(np.concatenate(cfg["MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS"])))
        anchors = np.array([(size / root, size * root) for size in sizes for root in roots])
        shared = np.minimum(scaled[:, None], anchors).prod(2)
        best = (shared / (scaled.prod(1)[:, None] + anchors.prod(1) - shared)).max(1)
        print(
            f"  {name}: anchors of {sizes[0]:.0f} to {sizes[-1]:.0f} px reach an IoU of 0.5 with "
            f"{np.mean(best >= 0.5):.0%} of the boxes, and under 0.3 with {np.mean(best < 0.3):.0%}"
        )


def _print_leaks(splits: dict[str, list[Record]], thumbnails: dict[str, np.ndarray]) -> None:
    """A split that lies inside another by design, as train does in trainval, is no leak."""
    members = {name: {record["file_name"] for record in split} for name, split in splits.items()}
    if "trainval" in members and {"train", "val"} <= members.keys():
        del members["trainval"]
    homes = defaultdict(list)
    for name, paths in members.items():
        if name != WHOLE and not any(name.startswith(f"{other}_") for other in members):
            for file in paths:
                homes[file].append(name)
    files = sorted(homes)
    twins = defaultdict(list)
    for i, j in find_duplicates(thumbnails[file] for file in files):
        if homes[files[i]] != homes[files[j]]:
            a, b = sorted((files[i], files[j]), key=lambda file: "train" in homes[file][0])
            twins[a].append(f"{homes[b][0]} {Path(b).name}")
    for file in files:
        twins[file] += [f"{name} {Path(file).name}" for name in homes[file][1:]]
    lines = [f"{homes[f][0]} {Path(f).name} = {', '.join(twins[f])}" for f in files if twins[f]]
    _print_list("Images that are also in another split", lines)


def _print_list(title: str, lines: list[str]) -> None:
    print(f"\n{title}: {len(lines)}")
    for line in lines[:LISTED] + ["..."] * (len(lines) > LISTED):
        print(f"  {line}")


def _draw_sheet(records: list[Record], classes: list[str], path: Path) -> None:
    cells = []
    for i in np.random.default_rng(0).permutation(len(records))[:SHEET_IMAGES]:
        record = records[i]
        boxes = np.reshape([a["bbox"] for a in record["annotations"]], (-1, 4))
        names = [classes[a["category_id"]] for a in record["annotations"]]
        with open_scene(record["file_name"], colour=True) as scene:
            span = 2 * SHEET_SIDE if "scene" in record else WIDEST
            picture, place = part_around(scene, boxes[:1, :2].sum(0), span, SHEET_SIDE)
        draw_boxes(picture, place(boxes), TRUE, names)
        cells.append((picture, Path(record["file_name"]).name))
    save_picture(sheet(cells, SHEET_SIDE), path)
    print(f"\nWrote {path}")
