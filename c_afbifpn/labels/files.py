"""What every annotation reader returns, and how they all find files."""

import math
import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..scenes.opening import IMAGE_SUFFIXES

WHOLE = "all"  # the name of the split of a folder that has no splits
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
    """

    name: str
    corners: list[float]
    crowd: bool = False
    difficult: bool = False
    segmentation: Any = None
    rotated: list[float] | None = None
    hull: list[float] | None = None
    derived: bool = False

    def __post_init__(self) -> None:
        self.name = clean_name(self.name)
        if not self.name:
            raise ValueError("an object has no class name")


@dataclass
class LabelledImage:
    """
    Attributes:
        declared_size: the width and height that the annotation states, if it does.
        size_binds: the boxes mean nothing on an image of another size.
        relative: the corners are shares of the width and height.
        band: the one to read, from 1, where the labels name one.
        offset: the pixels by which objects are known to lie right of and below their labels.
        release: which labels these are, for a data set that has had several.
    """

    path: Path
    image_id: int | str
    boxes: list[Box]
    declared_size: tuple[int, int] | None = None
    size_binds: bool = False
    relative: bool = False
    band: int | None = None
    offset: float = 0.0
    release: str | None = None


@dataclass
class Split:
    """`problems` are sentences about files that could not be read."""

    images: list[LabelledImage] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @contextmanager
    def reading(self, path: Path, kind: str) -> Iterator[None]:
        """Record a failure of the block as a problem with `path`."""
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
    """`classes` are the names that the files declare, in their order."""

    layout: str
    splits: dict[str, Split] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)


def clean_name(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip()


def finite(value: str | float) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"the number {value} is not finite")
    return number


def bounds(points: list[float]) -> list[float]:
    """The upright box around x, y, x, y, ..."""
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than 2 GB. Split it into several splits.")
    return path.read_bytes()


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
        return [p for p in self.children(folder) if p.suffix not in IMAGE_SUFFIXES and p.is_dir()]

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


def base_name(path: str) -> str:
    """The last part of a path from any operating system."""
    return path.replace("\\", "/").rpartition("/")[2]
