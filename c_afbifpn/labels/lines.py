"""The text files that hold one object a line: YOLO's boxes, polygons and poses, and DOTA's."""

import re
from pathlib import Path

from .files import Box, bounds, finite, read_lines

DOTA_FOLDERS = ("labelTxt", "annfiles")


def read_boxes(path: Path, names: dict[int, str], keypoints: int) -> tuple[list[Box], bool]:
    """The boxes, and whether they are DOTA's, in pixels. A repeated line counts once.

    Args:
        keypoints: how many numbers follow a YOLO box, by the data set's `kpt_shape`.
    """
    lines = [line for line in read_lines(path) if not line.startswith(("imagesource:", "gsd:"))]
    rows = list(dict.fromkeys(tuple(line.split()) for line in lines))
    named = any(len(row) > 8 and not re.match(r"[-+.\d]|nan|inf", row[8]) for row in rows)
    if named or set(DOTA_FOLDERS) & set(path.parts[-3:]):
        return list(map(_dota, rows)), True
    return [_yolo(row, names, keypoints) for row in rows], False


def _dota(row: tuple[str, ...]) -> Box:
    if len(row) < 9:
        raise ValueError(f"'{' '.join(row)}' is not 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult'")
    points, flagged = list(map(finite, row[:8])), len(row) > 9 and row[-1].isdecimal()
    name, difficult = " ".join(row[8 : len(row) - flagged]), flagged and int(row[-1]) > 0
    return Box(name, bounds(points), difficult=difficult, rotated=points, derived=True)


def _yolo(row: tuple[str, ...], names: dict[int, str], keypoints: int) -> Box:
    line = " ".join(row)
    index, *numbers = map(finite, row)
    # Label Studio states no kpt_shape. Its visibility of 2 cannot be a coordinate.
    visible = len(numbers) % 3 == 1 and 2 in numbers[6::3] and set(numbers[6::3]) <= {0, 1, 2}
    if len(numbers) == 4 + keypoints or visible:
        numbers = numbers[:4]
    elif len(numbers) in (5, 9) and row[-1].isdecimal():  # CVAT's number of a track
        numbers.pop()
    if len(numbers) == 4 and min(numbers[2:]) >= 0:
        x, y, width, height = numbers
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif len(numbers) >= 6 and len(numbers) % 2 == 0 and not keypoints:
        corners = bounds(numbers)  # of a polygon or a rotated box
    else:
        rest = f", and {keypoints} numbers of keypoints" if keypoints else ""
        raise ValueError(f"'{line}' is not 'class x y width height'{rest}")
    if max(numbers) > 2:
        raise ValueError(f"'{line}' is in pixels, and not in shares of the image")
    if not index.is_integer() or index < 0 or (names and int(index) not in names):
        raise ValueError(f"'{line}' has a class that is not among the {len(names)} names")
    box = Box(names.get(int(index), str(int(index))), corners)
    if len(numbers) > 4:
        box.segmentation, box.derived = [numbers], True
        box.rotated = numbers if len(numbers) == 8 else None
    return box
