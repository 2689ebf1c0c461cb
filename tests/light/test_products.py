"""Bands, tags and products of several files."""

import shutil

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image

from c_afbifpn.errors import UserError
from c_afbifpn.scenes.products import group
from c_afbifpn.scenes.synthetic import draw_sea

from ..support import UTM, write_raster
from .test_detector import assert_finds


def described(path, **attributes):
    with rasterio.open(path, "r+") as file:
        for name, value in attributes.items():
            setattr(file, name, value)
    return path


@pytest.mark.parametrize("options", [{}, {"compress": "deflate"}])
def test_a_nodata_of_255_spares_saturated_ships(options, detector, sea, tmp_path):
    pixels = np.pad(sea[0].clip(1, 255), ((0, 90), (0, 70)), constant_values=255).astype(np.uint8)
    assert_finds(
        detector(write_raster(tmp_path / "a.tif", pixels, nodata=255, **options, **UTM)), sea[1]
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_file_whose_zero_is_white(dtype, detector, sea, tmp_path):
    pixels = ~sea[0].clip(1, np.iinfo(dtype).max).astype(dtype)
    assert_finds(
        detector(write_raster(tmp_path / "a.tif", pixels, photometric="MINISWHITE", **UTM)), sea[1]
    )


def test_scale_and_offset(detector, sea, tmp_path):
    stored = np.rint((20 * np.log10(sea[0] / 900) - 10) / -0.01).astype(np.uint16)
    found = detector(
        described(write_raster(tmp_path / "a.tif", stored, **UTM), scales=[-0.01], offsets=[10])
    )
    assert_finds(found, sea[1])


def test_jpeg_2000(detector, sea, tmp_path):
    Image.fromarray(sea[0].clip(1, 255).astype(np.uint8)).save(tmp_path / "a.jp2")
    assert_finds(detector(tmp_path / "a.jp2"), sea[1])


@pytest.mark.parametrize(
    "names", [["angle", "mask", "sigma0"], ["", "", ""], ["VV", "VH", "angle"]]
)
def test_the_band_with_speckle_is_the_backscatter(names, detector, sea, tmp_path):
    angle = np.linspace(30, 45, 520, dtype=np.float32) + 0 * sea[0]
    path = write_raster(tmp_path / "a.tif", np.stack([angle, angle > 37, sea[0]]), **UTM)
    assert_finds(detector(described(path, descriptions=names)), sea[1])


@pytest.mark.parametrize("name", ["Intensity_VV", "Sigma0_VV_db"])
def test_pixels_overrule_a_wrong_name(name, detector, sea, tmp_path):
    power = (sea[0] / 300) ** 2
    pixels, units = (power, "amplitude or power") if "db" in name else (10 * np.log10(power), "db")
    found = detector(
        described(write_raster(tmp_path / "a.tif", pixels, **UTM), descriptions=[name])
    )
    assert found.units == units
    assert_finds(found, sea[1])


def test_files_are_grouped_by_acquisition():
    asf, esa = (
        "a/S1A_IW_20240105T053000_DVP_RTC10_1A2B",
        "b/s1a-iw-grd-{}-20240105t173000-00{}.tiff",
    )
    extras = [
        f"{asf}{end}" for end in (".png", "_rgb.tif", "_dem.tif", "_inc_map.tif", "_ls_map.tif")
    ]
    scenes = [(f"{asf}_VV.tif", f"{asf}_VH.tif"), (esa.format("vv", 1), esa.format("vh", 2))]
    scenes += [("c/VV.tif",), ("c/harbour.tif",), ("d/VH.tif",), ("d/1.png",), ("d/1.tif",)]
    assert sorted(group(sorted(extras + [path for files in scenes for path in files]))) == sorted(
        scenes
    )


@pytest.mark.parametrize("form", ["folder", "zip", "bands"])
def test_a_ship_in_either_polarisation_counts_once(form, detector, sea, tmp_path):
    like, cross = sea[0].copy(), sea[0] / 4
    x0, y0, x1, y1 = sea[1][0].astype(int) + np.array([-2, -2, 2, 2])
    like[y0:y1, x0:x1] = draw_sea(400, 520, 0, np.random.default_rng(4))[0][y0:y1, x0:x1]
    (source := tmp_path / "product").mkdir()
    for name, pixels in (("VV", like), ("VH", cross), ("dem", like * 0)):
        write_raster(source / f"S1A_20240105T053000_{name}.tif", pixels, **UTM)
    if form == "zip":
        source = shutil.make_archive(tmp_path / "product", "zip", source)
    elif form == "bands":
        source = described(
            write_raster(tmp_path / "a.tif", np.stack([cross, like]), **UTM),
            descriptions=["VH", "VV"],
        )
    assert_finds(detector(source), sea[1])
    assert_finds(detector(source, band="VV"), sea[1][1:])


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.img", "a.tif.msk"])
def test_only_a_vrt_may_name_other_files(name, detector, sea, tmp_path):
    write_raster(tmp_path / "private.tif", sea[0], **UTM)
    shutil.copy(tmp_path / "private.tif", tmp_path / "a.tif")
    rasterio.shutil.copy(tmp_path / "private.tif", tmp_path / "a.vrt", driver="VRT")
    assert_finds(detector(tmp_path / "a.vrt"), sea[1])
    shutil.copy(tmp_path / "a.vrt", tmp_path / name)
    with pytest.raises(UserError, match="is not an image"):
        detector(tmp_path / name.removesuffix(".msk"))
