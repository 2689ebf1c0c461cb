"""Time and memory of `match` on a day of AIS in each format, and the review page at 5,000 ships.

Usage: python -m benchmarks.matching_speed [WORD ...]

Words pick the rows whose names hold them. The day is the Danish sample in ais/, beside
DETECTRON2_DATASETS, repeated until it has 2 GB. The page needs Chromium on PATH.
"""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyais
import rasterio
from playwright.sync_api import sync_playwright
from rasterio.transform import from_origin
from tabulate import tabulate

from c_afbifpn import tables
from c_afbifpn.inference import Detections, write_detections
from c_afbifpn.inference.measuring import measure
from c_afbifpn.scenes.scene import open_scene
from c_afbifpn.scenes.synthetic import draw_sea

from .matching import NEW_YORK

DENMARK = NEW_YORK.with_name("denmark.csv")
DAY, BYTES = datetime(2026, 4, 26, tzinfo=UTC), 2e9
# A child's peak memory starts at its parent's size, so a small process stands between.
_PEAK = (
    "import os, sys; child = os.spawnv(os.P_NOWAIT, sys.executable, sys.orig_argv[:1] + "
    "sys.argv[1:]); _, status, usage = os.wait4(child, 0); "
    "print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime); sys.exit(status > 0)"
)


def timed(*words: object) -> list[str]:
    """Seconds from a cold start, CPU seconds, peak memory in GB, and the command's last line."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _PEAK, "-m", "c_afbifpn.cli", *map(str, words)]
    *_, summary, usage = subprocess.check_output(command, text=True).splitlines()
    seconds, (peak, cpu) = time.perf_counter() - start, map(float, usage.split())
    unit = 1 if sys.platform == "darwin" else 1024
    return [f"{seconds:.1f}", f"{cpu:.1f}", f"{peak * unit / 1e9:.2f}", summary]


def moments(lines: list[str]) -> Iterator[tuple[datetime, list[str]]]:
    """The sample in 100 runs of lines, again and again, spread over the day."""
    count = 100 * round(BYTES / sum(map(len, lines)))
    for i in range(count):
        moment = datetime.fromtimestamp(DAY.timestamp() + 86_400 * i // count, UTC)
        yield moment, lines[i % 100 * len(lines) // 100 : (i % 100 + 1) * len(lines) // 100]


def write_day(path: Path, ships: list[dict[str, str]]) -> None:
    day = path.with_suffix(".csv")
    if path.suffix == ".nmea":
        keys = {"mmsi": "MMSI", "lon": "Longitude", "lat": "Latitude", "speed": "SOG"}
        fields: Any = ({k: float(s[c] or 0) for k, c in keys.items()} for s in ships)
        encoded = (pyais.encode_dict(own | {"type": 1, "mmsi": int(own["mmsi"])}) for own in fields)
        with path.open("w") as file:
            for moment, lines in moments([f"{'':11}{parts[0]}\n" for parts in encoded]):
                file.writelines(f"{moment.timestamp():.0f},{line[11:]}" for line in lines)
    elif not day.exists():
        header, *sample = DENMARK.read_text().splitlines(keepends=True)
        with day.open("w") as file:
            file.write(header)
            for moment, lines in moments(sample):
                stamp = f"{moment:%d/%m/%Y %H:%M:%S}"
                file.writelines(stamp + line[len(stamp) :] for line in lines)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(day, day.name)
    if path.suffix == ".parquet":
        table = f"read_csv({tables.literal(str(day))}, timestampformat = '%d/%m/%Y %H:%M:%S')"
        tables.connect().execute(f"COPY (FROM {table}) TO {tables.literal(str(path))}")


def matching_rows(folder: Path, names: list[str]) -> Iterator[list[str]]:
    """The detections are the sample's ships, all over Danish waters, at one moment."""
    with DENMARK.open(newline="") as file:
        ships = [row for row in csv.DictReader(file) if row["Type of mobile"].startswith("Class")]
    placed = (s for s in ships if float(s["Latitude"]) < 90)
    places = {s["MMSI"]: f"{s['Longitude']},{s['Latitude']}" for s in placed}
    for name in names:
        small = name == "sample"
        ais, moment = (DENMARK, "00:01") if small else (folder / name, "17:01")
        rows = (f"{place},{DAY:%Y-%m-%d}T{moment}\n" for place in places.values())
        (folder / "found.csv").write_text("lon,lat,time\n" + "".join(rows))
        if not small:
            write_day(ais, ships)
        figures = timed("match", folder / "found.csv", "--ais", ais, "-o", folder / "ships.gpkg")
        yield [f"match, {name}", f"{ais.stat().st_size / 1e6:.0f}", *figures]


def page_row(
    folder: Path, count: int = 5_000, size: tuple[int, int] = (25_000, 16_700)
) -> list[str]:
    """Ships of up to 56 pixels, on a scene the size of an IW product."""
    sea, boxes = draw_sea(1670, 2500, 60, np.random.default_rng(0))
    place = {"crs": "EPSG:32631", "transform": from_origin(380_000, 6_200_000, 10, 10)}
    with rasterio.open(folder / "a.tif", "w", "GTiff", *size, 1, dtype="uint16", **place) as file:
        file.write(np.tile((sea * 5).astype(np.uint16), (10, 10)), 1)
    shifts = np.dstack(np.meshgrid(range(10), range(10))).reshape(-1, 1, 2) * [2500, 1670]
    found = Detections.blank(
        count,
        boxes=(boxes + np.tile(shifts, 2)).reshape(-1, 4)[:count],
        scores=np.linspace(1, 0.3, count),
        hulls=np.full((count, 2), 20.0),
    )
    found = replace(found, image=str(folder / "a.tif"), width=size[0], height=size[1])
    with open_scene(found.image, False) as scene:
        write_detections(measure(found, scene), folder / "found.gpkg")
    *figures, _ = timed("match", folder / "found.gpkg", "-o", page := folder / "ships.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, start = browser.new_page(), time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector("#map[data-drawn]")
        note = f"opens in {time.perf_counter() - start:.1f} s"
    return [f"page, {count} ships", f"{page.stat().st_size / 1e6:.1f}", *figures, note]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words or [""]
    every = ("sample", "day.csv", "day.zip", "day.parquet", "day.nmea", "page")
    names = [name for name in every if any(word in name for word in words)]
    with tempfile.TemporaryDirectory() as folder:
        rows = list(matching_rows(Path(folder), [name for name in names if name != "page"]))
        rows += [page_row(Path(folder))] if "page" in names else []
    headers = ["", "MB", "Seconds", "CPU seconds", "Peak GB", ""]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
