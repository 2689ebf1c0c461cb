"""Finds the scenes in folders and zips. The several files of one acquisition are one scene."""

import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from ..errors import UserError
from ..urls import is_remote, public
from .opening import IMAGE_SUFFIXES
from .sentinel1 import Annotation

PREVIEW_SUFFIX = "_preview"
MAX_ANNOTATION_BYTES = 100 << 20
_SCENE_SUFFIXES = IMAGE_SUFFIXES | {".zip", ".vrt", ".img", ".ntf", ".nitf"}
_POLARISATION = re.compile(r"(?<![a-z0-9])[hv][hv](?![a-z0-9])", re.I)
# What providers add to a product's name for the files beside its backscatter.
_EXTRAS = re.compile(
    r"rgb|colou?r|dem|inc(_?map|idence.*)?|ls_?map|layover.*|area|(data_?)?mask|angle|lia"
    r"|local_?incidence.*|browse|preview|quick_?look|thumb(nail)?|ql|rtc_anf.*|number_of_looks|"
)

Files = tuple[str, ...]  # of one scene, a co-polarised one first


def polarisation(path: str) -> str:
    found = _POLARISATION.findall(PurePosixPath(public(path).replace("\\", "/")).stem)
    return found[-1].upper() if len(found) == 1 else ""


def group(paths: Iterable[str]) -> list[Files]:
    """Files whose names differ only in their polarisation go together, and their extras go."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in paths:
        key = _key(path) if polarisation(path) else (path, "")
        repeated = polarisation(path) in map(polarisation, groups.get(key, []))
        groups[(path, "") if repeated else key].append(path)
    products = {key for key, files in groups.items() if polarisation(files[0])}

    def is_extra(path: str) -> bool:
        folder, stem = _key(path)
        words = stem.split("_")
        splits = (("_".join(words[:i]), "_".join(words[i:])) for i in range(len(words) + 1))
        return any((folder, start) in products and _EXTRAS.fullmatch(end) for start, end in splits)

    return [
        tuple(
            sorted(
                files, key=lambda f: (polarisation(f) not in ("VV", "HH"), polarisation(f) != "VV")
            )
        )
        for files in groups.values()
        if polarisation(files[0]) or not is_extra(files[0])
    ]


def _key(path: str) -> tuple[str, str]:
    """The folder, and the name without its polarisation or Sentinel-1's running number."""
    file = PurePosixPath(public(path).replace("\\", "/"))
    stem = re.sub(r"^(s1[a-d]-.*)-\d{3}(-cog)?$", r"\1", file.stem.lower())
    return str(file.parent), re.sub(r"[-_. ]+", "_", _POLARISATION.sub("", stem)).strip("_")


def product_files(product: Path) -> Files:
    """The backscatter in a SAFE or another provider's folder, zipped or not."""
    if product.is_dir():
        paths = [
            path.as_posix() for path in sorted([*product.glob("*"), *product.glob("measurement/*")])
        ]
    else:
        try:
            with zipfile.ZipFile(product) as archive:
                paths = [f"/vsizip/{{{product.absolute()}}}/{name}" for name in archive.namelist()]
        except zipfile.BadZipFile:
            raise UserError(f"{product} is not a whole zip file. Download it again.") from None
    rasters = [
        p for p in paths if re.search(r"/[^./][^/]*\.(tiff?|jp2)$", p, re.I) and "__MACOSX" not in p
    ]
    scenes = group([path for path in rasters if "/measurement/" in path] or rasters)
    if len(scenes) != 1:
        raise UserError(
            f"{product} is not a Sentinel-1 GRD product, which has one measurement/*.tiff for each "
            "polarisation. Give such a product, or one image."
        )
    return scenes[0]


def read_annotation(measurement: str) -> Annotation | None:
    """That of a SAFE's measurement file, if it is there."""
    name, found = re.subn(
        r"(^|/)measurement/([^/]*)\.tiff?$", r"\1annotation/\2.xml", measurement.replace("\\", "/")
    )
    if not found or is_remote(name):
        return None
    zipped = re.fullmatch(r"/vsizip/\{(.*)\}/(.*)", name)
    path = zipfile.Path(zipped[1], zipped[2]) if zipped else Path(name)
    if not path.exists():
        return None
    try:
        with path.open("rb") as file:
            return Annotation(file.read(MAX_ANNOTATION_BYTES))
    except (ValueError, TypeError, SyntaxError, zipfile.BadZipFile, zlib.error):
        raise UserError(f"The annotation {path} is damaged. Download the product again.") from None


def find_scenes(inputs: Iterable[str]) -> list[Files]:
    """The inputs, with each folder replaced by the scenes in and below it."""

    def below(folder: Path) -> Iterator[Path]:
        if folder.suffix.upper() == ".SAFE" or (folder / "manifest.safe").exists():
            yield folder
            return
        for path in sorted(folder.iterdir()):
            if path.name.startswith((".", "__MACOSX")):
                continue
            if not path.is_dir():
                unpacked = path.suffix.lower() == ".zip" and any(
                    (folder / (path.stem + end)).is_dir() for end in ("", ".SAFE")
                )
                yield from [path] if path.suffix.lower() in _SCENE_SUFFIXES and not unpacked else []
            elif not path.name.endswith(PREVIEW_SUFFIX) and not folder.resolve().is_relative_to(
                path.resolve()
            ):
                yield from below(path)

    scenes: dict[str, str] = {}
    for name in inputs:
        found = list(map(str, below(Path(name)))) if os.path.isdir(name) else [name]
        if not found:
            raise UserError(f"The folder {name} holds no images.")
        for path in found:
            scenes.setdefault(path if is_remote(path) else os.path.realpath(path), path)
    return group(scenes.values())
