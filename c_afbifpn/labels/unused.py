"""Finds the files that look like labels and that no split uses, so that they can be named."""

import os
import re
from pathlib import Path

from .files import WHOLE, Files, Labels, read_head

_LOOKS = {
    ".txt": rb"(?m)^\W*\S+(?:[ \t,]+[-+.\deE]+){4}",
    ".xml": rb"(?i)<annotations?>|<annotation\s",
    ".json": rb'"(annotations|bbox|shapes|features|images|regions)"',
    ".csv": rb"(?i)\b(x_?min|bbox|wkt|(detect_)?lat(itude)?|x|(detect_scene_)?row)\b",
} | dict.fromkeys((".geojson", ".gpkg", ".shp", ".fgb", ".kml"), b"")


def unused_files(root: Path, labels: Labels) -> list[Path]:
    """Where lists choose the splits, a file that is in none of them is unused."""
    splits = dict(labels.splits)
    whole = splits.pop(WHOLE).sources if WHOLE in splits else set()
    used = {path for split in splits.values() for path in split.sources}
    read = set(map(os.path.abspath, used if used & whole else used | whole))
    files = Files()
    return [
        path
        for folder in files.walk(root)
        if not re.search(r"(?i)\.SAFE(/|$)", folder.relative_to(root).as_posix())
        for path in files.with_suffix(folder, *_LOOKS)
        if os.path.abspath(path) not in read
        and path.is_file()
        and re.search(_LOOKS[path.suffix.lower()], read_head(path))
    ]
