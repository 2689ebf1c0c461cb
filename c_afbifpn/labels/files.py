"""What every annotation reader returns, and how they all find files."""

import csv
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..scenes.opening import IMAGE_SUFFIXES
from ..scenes.products import PREVIEW_SUFFIX

WHOLE = "all"  # the name of the split of a folder that has no splits
SPLIT_WORDS = "train|val|test"
MAX_FILE_BYTES = 2 << 30
_MALFORMED = (
    ValueError,
    ArithmeticError,
    LookupError,
    TypeError,
    AttributeError,
    SyntaxError,
    OSError,
    RecursionError,
    csv.Error,
)


@dataclass
class Box:
    """
    Attributes:
        corners: x0, y0, x1, y1, 0-based and continuous, like all coordinates here.
        segmentation: as in COCO.
        rotated: x and y of the four corners of a rotated box.
        hull: x and y of a vector along a ship, of its measured length.
        derived: the file has no upright box, so `corners` are the bounds of another shape.
        point: only the middle of `corners` was labelled. They span how far off it may be.
    """

    name: str
    corners: list[float]
    crowd: bool = False
    difficult: bool = False
    segmentation: Any = None
    rotated: list[float] | None = None
    hull: list[float] | None = None
    derived: bool = False
    point: bool = False

    def __post_init__(self) -> None:
        self.name = clean_name(self.name)
        if not self.name:
            raise ValueError("an object has no class name")

    def turned(self, degrees: float) -> "Box":
        """This upright box, turned clockwise about its middle."""
        if not degrees % 360:
            return self
        x0, y0, x1, y1 = self.corners
        middle, turn = complex(x0 + x1, y0 + y1) / 2, 1j ** (degrees / 90)
        corners = (complex(x0, y0), complex(x1, y0), complex(x1, y1), complex(x0, y1))
        points = [middle + (corner - middle) * turn for corner in corners]
        rotated = [value for point in points for value in (point.real, point.imag)]
        return replace(self, corners=bounds(rotated), rotated=rotated, derived=True)


@dataclass
class LabelledImage:
    """
    Attributes:
        declared_size: the width and height that the annotation states, if it does.
        relative: the corners are shares of the width and height.
        band: the one to read, from 1, where the labels name one.
        offset: the pixels by which objects are known to lie right of and below their labels.
        release: which labels these are, for a data set that has had several.
        scene: for one that is read in windows, these keys of its record: its files as "scene",
            "width", "height", the shapely "area" that was labelled, and, if it is georeferenced,
            as "ground" a (2, 3) affine map from its pixels to about their degrees.
    """

    path: Path
    image_id: int | str
    boxes: list[Box]
    declared_size: tuple[int, int] | None = None
    relative: bool = False
    band: int | None = None
    offset: float = 0.0
    release: str | None = None
    scene: dict[str, Any] | None = None


@dataclass
class Split:
    """
    Attributes:
        problems: sentences about files that could not be read.
        sources: the files that its labels come from.
        category_ids: by name, those of a COCO file that lists images to predict on.
    """

    images: list[LabelledImage] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    sources: set[Path] = field(default_factory=set)
    category_ids: dict[str, int] = field(default_factory=dict)

    @contextmanager
    def reading(self, path: Path, kind: str) -> Iterator[None]:
        """Record a failure of the block as a problem with `path`."""
        self.sources.add(path)
        try:
            yield
        except UserError as error:
            self.problems.append(str(error))
        except UnicodeDecodeError:
            self.problems.append(f"{path} is not UTF-8 text. Save it as UTF-8.")
        except _MALFORMED as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            self.problems.append(f"{path} is not valid {kind}: {reason}. Fix or remove it.")


@dataclass
class Labels:
    """
    Attributes:
        classes: the names that the files declare, in their order.
        aliases: other names of splits.
        remarks: sentences about labels that were read and left out.
    """

    layout: str
    splits: dict[str, Split] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def plain_split(name: str) -> str:
    """One name for "val", "valid", "validation" and "val2017"."""
    plain = name.lower().rstrip("0123456789")
    return {"valid": "val", "validation": "val", "training": "train"}.get(plain, plain)


def some(items: Iterable[object], count: int = 3) -> str:
    """The first few, for a message."""
    words = list(map(str, items))
    return ", ".join(words[:count]) + (f" and {len(words) - count:,} more" if words[count:] else "")


def are_detections(scores: Sequence[Any]) -> bool:
    """Whether objects with these scores are a model's output. Some tools give labels a 1."""
    return all(s not in (None, "") for s in scores) and any(s not in (1, "1") for s in scores)


def clean_name(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip()


def finite(value: str | float) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"the number {value} is not finite")
    return number


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    """None where a tool left a placeholder."""
    try:
        size = round(float(width)), round(float(height))
    except (TypeError, ValueError):
        return None
    return size if min(size) > 1 else None


def bounds(points: list[float]) -> list[float]:
    """The upright box around x, y, x, y, ..."""
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than 2 GB. Split it into several splits.")
    return path.read_bytes()


def read_head(path: Path) -> bytes:
    """The start of a text file in any encoding, to tell its format by."""
    with path.open("rb") as file:
        return file.read(1 << 16).replace(b"\0", b"")


def read_lines(path: Path) -> list[str]:
    """Stripped lines, without the empty ones."""
    lines = read_bytes(path).decode("utf-8-sig").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _key(name: str) -> str:
    return clean_name(name).casefold()


class Files:
    """Finds files as Windows and macOS do, whatever their case. Lists each folder once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for name in sorted(os.listdir(folder)) if folder.is_dir() else []:
                if not name.startswith(".") and name != "__MACOSX":
                    listing.setdefault(_key(name), []).append(folder / name)
        return self._listings[folder]

    def children(self, folder: Path) -> list[Path]:
        return [path for paths in self._listing(folder).values() for path in paths]

    def folders(self, folder: Path) -> list[Path]:
        """Without those of runs and previews, which hold what looks like labels and images."""
        skipped = (*IMAGE_SUFFIXES, ".txt", ".xml", PREVIEW_SUFFIX)
        folders = [p for p in self.children(folder) if not p.name.endswith(skipped) and p.is_dir()]
        return [path for path in folders if not self._is_run(path)]

    def _is_run(self, folder: Path) -> bool:
        return (folder / "config.yaml").exists() and (folder / "log.txt").exists()

    def walk(self, folder: Path) -> Iterator[Path]:
        """`folder` and those below it, each once, wherever links lead."""
        pending, seen = [folder], {folder.resolve()}
        while pending:
            yield (folder := pending.pop())
            for child in reversed(self.folders(folder)):
                if (real := child.resolve()) not in seen:
                    seen.add(real)
                    pending.append(child)

    def with_suffix(self, folder: Path, *suffixes: str) -> list[Path]:
        return [path for path in self.children(folder) if path.suffix.lower() in suffixes]

    def images(self, folder: Path) -> list[Path]:
        return self.with_suffix(folder, *IMAGE_SUFFIXES)

    def find(self, folder: Path, relative: str) -> Path | None:
        """`relative` may use either kind of slash. The exact spelling wins over another."""
        for part in relative.replace("\\", "/").split("/"):
            if part in ("", ".", ".."):
                folder = folder / part
            elif paths := self._listing(folder).get(_key(part)):
                folder = next((path for path in paths if path.name == part), paths[0])
            else:
                return None
        return folder

    def existing(self, root: Path, relatives: Iterable[str]) -> list[Path]:
        return list(dict.fromkeys(filter(None, (self.find(root, name) for name in relatives))))

    def image(self, folders: Iterable[Path], name: str) -> Path | None:
        """The image `name`, with or without its suffix, in the first folder that has it."""
        for folder in folders:
            if Path(name).suffix.lower() in IMAGE_SUFFIXES and (path := self.find(folder, name)):
                return path
            paths = self.existing(folder, (name + suffix for suffix in sorted(IMAGE_SUFFIXES)))
            if len(paths) > 1:
                raise UserError(f"{paths[0]} and {paths[1]} share one label file. Rename one.")
            if paths:
                return paths[0]
        return None

    def tails(self, folders: Sequence[Path], name: str) -> Iterator[tuple[Path, str]]:
        """(folder, path in it) where a path from any machine may lie, the likeliest first.

        Its leading folders are dropped up to one that is here. So the file name alone, which
        another image may share, is tried only if none is.
        """
        parts = [part for part in re.split(r"[\\/]", name) if part not in ("", ".", "..")]
        starts = [(f, i) for i in range(len(parts) - 1) for f in folders if self.find(f, parts[i])]
        for folder, i in starts or [(folder, len(parts) - 1) for folder in folders]:
            yield folder, "/".join(parts[i:])

    def listed_image(self, folders: Sequence[Path], name: str) -> Path | None:
        """The image that a list or an annotation file calls `name`."""
        if not os.path.isabs(name) and (found := self.image(folders, name)):
            return Path(os.path.normpath(found))
        for folder, tail in self.tails(folders, name):
            if found := self.image([folder], tail):
                return found
        return Path(name) if os.path.isabs(name) and os.path.isfile(name) else None


def base_name(path: str) -> str:
    """The last part of a path from any operating system."""
    return path.replace("\\", "/").rpartition("/")[2]
