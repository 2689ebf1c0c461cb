"""The default model on real Sentinel-1 pixels that it did not train on."""

import csv

import numpy as np
import pyproj
import pytest
import rasterio

from c_afbifpn import Detector

from ..support import command, iou, read_json

LOS_ANGELES = "s1_db_30m_los_angeles"


def read_table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_los_angeles(real_scenes, tmp_path):
    command("detect", real_scenes / f"{LOS_ANGELES}.tif", "--output", tmp_path / "ships.geojson")
    ships = [feature["properties"] for feature in read_json(tmp_path / "ships.geojson")["features"]]
    places, geod = np.array([[s["lon"], s["lat"]] for s in ships]).T, pyproj.Geod(ellps="WGS84")
    near = {"ship": [], "island": []}
    for row in read_table(next(real_scenes.glob(f"{LOS_ANGELES}*.csv"))):
        label = np.full_like(places, [[float(row["lon"])], [float(row["lat"])]])
        near[row["kind"]].append(np.flatnonzero(geod.inv(*places, *label)[2] < 200))
    assert sum(len(found) == 1 for found in near["ship"]) >= 37
    assert not any(map(len, near["island"]))
    anchored = [ships[i] for i in np.concatenate(near["ship"])]
    assert 220 < np.median([ship["length_m"] for ship in anchored]) < 370
    assert all(0 <= ship["heading_deg"] < 180 for ship in anchored)


@pytest.fixture(scope="module")
def held_out(datasets):
    rows = read_table(datasets / "OpenSARShip/ships.csv")
    return [
        r | {"chip": datasets / "OpenSARShip" / r["chip"]} for r in rows if "_2D00/" in r["chip"]
    ]


def test_lengths_agree_with_the_registry(held_out):
    detector = Detector(threshold=0.1, device="cpu")
    lengths = [detector(row["chip"], "VH", pixel_size=10).length_m[0] for row in held_out]
    assert (
        np.median(np.abs(lengths / np.array([float(r["length_m"]) for r in held_out]) - 1)) < 0.12
    )


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_real_chip_gives_one_ship_in_all_units(held_out):
    detector = Detector(threshold=0.1, device="cpu")
    for row in held_out:
        with rasterio.open(row["chip"]) as file:
            counts = file.read(1)
        expected, amplitude = detector(counts).boxes[:1], counts / 600
        for values in (amplitude, amplitude**2, 20 * np.log10(amplitude)):
            assert iou(expected, detector(values).boxes).max() > 0.8
