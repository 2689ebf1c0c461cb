"""SSDD's two releases, which share their images and not their boxes."""

from pathlib import Path

from .files import Labels

IMAGES, OFFICIAL_SHIPS, EARLIER_SHIPS = 1160, 2587, 2540
LEAKED = {1, 11, 229, 389, 501, 631, 639, 641, 739, 1121}  # test images that are also in train
# The official outlines run through pixels' indexes, and not their corners: on ssdd_train the
# bright part of a ship is centred 0.41 px right of its box's centre, and 0.52 px below it.
OFFICIAL_OFFSET = 0.45


def recognise(labels: Labels) -> None:
    """If `labels` are all of SSDD, in any layout, name their release and read them as it means."""
    images = [image for split in labels.splits.values() for image in split.images]
    numbered = {_number(image.path): image.boxes for image in images}
    if numbered.keys() != set(range(1, IMAGES + 1)):
        return
    boxes = [box for image in images for box in image.boxes]
    ships = sum(map(len, numbered.values()))
    if ships == EARLIER_SHIPS:
        release = "SSDD's earlier boxes"
    elif ships != OFFICIAL_SHIPS:
        release = f"{ships:,} boxes, which are neither release of SSDD"
    elif all(box.derived and box.rotated for box in boxes):
        release = "the bounds of SSDD's official rotated boxes, not its upright ones"
    else:
        release = "SSDD's official 2021 boxes"
    for image in images:
        image.release, image.offset = release, OFFICIAL_OFFSET * (ships == OFFICIAL_SHIPS)


def _number(path: Path) -> int | None:
    digits = path.name[:6]
    return int(digits) if digits.isdecimal() else None
