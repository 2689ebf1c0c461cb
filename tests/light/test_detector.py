import subprocess
import sys
import zipfile

import cv2
import numpy as np
import pytest
import rasterio
from rasterio.control import GroundControlPoint

from c_afbifpn import Detector
from c_afbifpn.errors import UserError
from c_afbifpn.scenes.synthetic import draw_sea

from ..support import UTM, iou, write_raster


def assert_finds(found, ships):
    assert len(found) == len(ships)
    assert iou(ships, found.boxes).max(1).min() > 0.4


@pytest.mark.parametrize(
    ("encode", "units"),
    [
        (lambda a: a.clip(0, 255).astype(np.uint8), "8-bit"),
        (lambda a: (a * 7).astype(np.uint16), "amplitude"),
        (lambda a: a / 900, "amplitude or power"),
        (lambda a: (a / 900) ** 2, "amplitude or power"),
        (lambda a: 20 * np.log10(a / 900), "db"),
        (lambda a: (a * 1j).astype(np.complex64), "amplitude"),
    ],
)
def test_every_encoding_gives_the_ships(encode, units, detector, sea, tmp_path):
    pixels = encode(sea[0])
    found = detector(write_raster(tmp_path / "a.tif", pixels, **UTM))
    assert_finds(found, sea[1])
    assert found.units == units
    assert (found.boxes == detector(pixels).boxes).all()


def test_units_come_from_the_metadata_or_the_caller(detector, sea, tmp_path):
    path = write_raster(tmp_path / "a.tif", 20 * np.log10(sea[0] * 9), **UTM)
    stated = detector(path, units="db")
    with rasterio.open(path, "r+") as file:
        file.units = ["dB"]
    assert detector(path).units == "db"
    assert (detector(path).boxes == stated.boxes).all()


@pytest.mark.parametrize(("fill", "nodata"), [(0, None), (np.nan, None), (65535, 65535)])
def test_nodata_yields_nothing(fill, nodata, detector, sea, tmp_path):
    pixels = np.pad(sea[0] * 7, ((300, 0), (0, 300)), constant_values=fill)
    found = detector(write_raster(tmp_path / "a.tif", pixels, nodata=nodata, **UTM))
    assert_finds(found, sea[1] + [0, 300, 0, 300])
    assert len(detector(np.full((300, 300), np.nan))) == 0


def test_empty_sea_stays_empty(detector):
    assert len(detector(draw_sea(300, 600, 0, np.random.default_rng(0))[0] * 1e-4)) == 0


@pytest.mark.parametrize("shape", [(1, 1), (5, 700), (33, 20)])
def test_tiny_images(shape, detector):
    assert len(detector(np.full(shape, 20, np.uint8))) == 0


@pytest.mark.parametrize(
    "array", [np.zeros(5), np.zeros((0, 5)), np.zeros((9, 9, 9)), np.array([["a"]])]
)
def test_an_array_that_is_no_image(array, detector):
    with pytest.raises(UserError, match="must be numbers of shape"):
        detector(array)


def test_hundreds_of_ships_in_one_tile():
    amplitude, ships = draw_sea(1024, 1024, 500, np.random.default_rng(0))
    found = Detector(device="cpu")(amplitude)
    assert len(ships) > 200
    assert len(found) == pytest.approx(len(ships), rel=0.02)
    assert (iou(ships, found.boxes).max(1) > 0.4).mean() > 0.98


@pytest.mark.parametrize("metres", [0.5, 40])
def test_fine_and_coarse_pixels(metres, detector, sea, tmp_path):
    zoom = 5 if metres < 1 else 0.25
    pixels = cv2.resize(sea[0], None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    grid = UTM["transform"] @ UTM["transform"].scale(metres / 10)
    found = detector(write_raster(tmp_path / "a.tif", pixels, crs=UTM["crs"], transform=grid))
    assert_finds(found, sea[1] * zoom)
    assert_finds(detector(pixels, pixel_size=metres), found.boxes)


def test_int8_is_the_default_and_agrees_with_float32(detector, sea):
    exact = Detector(engine="openvino", tile=256, overlap=64)
    assert (detector.model.int8, exact.model.int8) == (True, False)
    expected, found = exact(sea[0]), detector(sea[0])
    assert len(found) == len(expected)
    assert 0.85 < iou(expected.boxes, found.boxes).max(1).min() < 1


def test_a_file_that_is_not_our_onnx(tmp_path):
    (tmp_path / "a.onnx").write_bytes(b"no graph")
    with pytest.raises(UserError, match="Export the model again"):
        Detector(tmp_path / "a.onnx")


def test_bands(detector, sea, tmp_path):
    empty = draw_sea(400, 520, 0, np.random.default_rng(0))[0]
    path = write_raster(tmp_path / "a.tif", np.stack([empty, sea[0]]), **UTM)
    assert (len(detector(path, band=1)), len(detector(path, band=2))) == (0, len(sea[1]))
    with rasterio.open(path, "r+") as file:
        file.descriptions = ["Sigma0_VH", "Sigma0_VV"]
    assert (len(detector(path, band="vh")), len(detector(path))) == (0, len(sea[1]))
    with pytest.raises(UserError, match="1 Sigma0_VH, 2 Sigma0_VV"):
        detector(path, band="HH")


@pytest.mark.parametrize("zipped", [False, True])
def test_sentinel_1_product(zipped, detector, sea, tmp_path):
    product = tmp_path / "S1A_IW_GRDH_1SDV_20240102T030405.SAFE"
    (product / "measurement").mkdir(parents=True)
    points = [
        GroundControlPoint(y, x, 3 + x / 1e4, 54 - y / 1e4) for x in (0, 520) for y in (0, 400)
    ]
    for polarisation, amplitude in (("vh", sea[0] * 0), ("vv", sea[0] * 5)):
        name = f"measurement/s1a-iw-grd-{polarisation}-20240102t030405-20240102t030430-001.tiff"
        write_raster(product / name, amplitude.astype(np.uint16), gcps=points, crs="EPSG:4326")
    if zipped:
        with zipfile.ZipFile(tmp_path / "product.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in product.rglob("*.tiff"):
                archive.write(path, path.relative_to(tmp_path))
        product = tmp_path / "product.zip"
    found = detector(product)
    assert_finds(found, sea[1])
    assert (found.units, found.time) == ("amplitude, band VV + VH", "2024-01-02T03:04:05.000Z")
    centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
    assert found.centres == pytest.approx([3, 54] + centres * [1e-4, -1e-4], abs=2e-5)
    assert len(detector(product, band="VH")) == 0


def test_ctrl_c_works_after_detectors_were_freed():
    program = """
import gc, signal
from c_afbifpn import Detector
detectors = [Detector(device="cpu") for _ in range(2)]
while detectors:
    del detectors[0]
    gc.collect()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
signal.raise_signal(signal.SIGINT)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "KeyboardInterrupt" in done.stderr
