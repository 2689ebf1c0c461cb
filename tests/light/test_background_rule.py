import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from c_afbifpn.errors import UserError
from c_afbifpn.scenes.images import read_image
from c_afbifpn.scenes.raster import ArrayRaster
from c_afbifpn.scenes.scaling import fit_scaling
from c_afbifpn.scenes.synthetic import draw_sea

from ..data.layouts import write
from ..support import write_raster

SEA = draw_sea(200, 260, 5, np.random.default_rng(0))[0]
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def scaled(array, units="auto"):
    raster = ArrayRaster(array, colour=False)
    return (
        fit_scaling(raster, units=units)
        .apply(raster.read(0, 0, raster.width, raster.height))[..., 0]
        .astype(int)
    )


@given(st.floats(-6, 6), st.sampled_from([1, 2]))
def test_gain_and_squaring_do_not_change_unknown_floats(decades, power):
    assert np.abs(scaled(SEA**power * np.float32(10**decades)) - scaled(SEA)).max() <= 1


def test_known_units_agree():
    expected = scaled(SEA, "amplitude")
    assert 18 < np.median(expected) < 32  # SSDD's median is 22
    phase = np.exp(1j * np.arange(SEA.shape[1]))
    for other in (
        scaled(SEA**2, "power"),
        scaled(20 * np.log10(SEA / 900)),
        scaled(20 * np.log10(SEA * 90), "db"),
        scaled(np.rint(SEA * 20).astype(np.uint16)),
        scaled(SEA * phase),
    ):
        assert np.abs(other - expected).max() <= 1


@pytest.mark.parametrize("fill", [0, np.nan, -np.inf, -9999])
@pytest.mark.parametrize("decibels", [False, True])
def test_a_wide_border_is_black_and_does_not_bend_the_scale(fill, decibels):
    values = 20 * np.log10(SEA / 900) if decibels else SEA
    result = scaled(np.pad(values, ((0, 320), (192, 0)), constant_values=fill))
    assert not result[:, :192].any()
    assert np.abs(result[:200, 192:] - scaled(values)).mean() < 1


def test_bright_targets_do_not_bend_the_scale():
    calm = SEA < 150
    louder = scaled(np.where(calm, SEA, SEA * 100), "amplitude")
    assert np.abs(louder - scaled(SEA, "amplitude"))[calm].max() <= 1


def test_ships_clipped_at_zero_db_stay_bright():
    assert scaled(20 * np.log10(SEA.clip(0, 255) / 255))[SEA > 255].min() > 240


@pytest.mark.parametrize("value", [0.0, np.nan, 7.0])
@pytest.mark.filterwarnings("error")
def test_flat_images_do_not_fail(value):
    assert np.ptp(scaled(np.full((3, 5), value))) == 0


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", [".PNG", ".tif"])
def test_8_bit_modes_keep_their_values(mode, suffix, tmp_path):
    grey = SEA.clip(0, 255).astype(np.uint8)
    Image.fromarray(grey).convert(mode).save(tmp_path / f"a{suffix}")
    assert (read_image(tmp_path / f"a{suffix}", colour=False)[..., 0] == grey).all()


def test_16_bit_files_are_not_clipped(tmp_path):
    deep = (SEA * 4).astype(np.uint16)
    cv2.imwrite(tmp_path / "grey.png", deep)
    cv2.imwrite(tmp_path / "colour.png", np.dstack([deep] * 3))
    for path in (
        tmp_path / "grey.png",
        tmp_path / "colour.png",
        write_raster(tmp_path / "a.tif", deep),
    ):
        assert (read_image(path, colour=False)[..., 0] == scaled(deep)).all()
    assert read_image(tmp_path / "colour.png").max() == 255


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "deep.png"])
def test_a_cut_off_file_is_named(name, tmp_path):
    cv2.imwrite(tmp_path / name, SEA.astype(np.uint16 if name == "deep.png" else np.uint8))
    write(tmp_path / name, (tmp_path / name).read_bytes()[:5000])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("units", ["auto", "amplitude"])
def test_a_scene_that_is_mostly_land_keeps_its_sea_and_ships(units):
    land = draw_sea(480, 260, 0, np.random.default_rng(1), land=1)[0]
    result = scaled(np.vstack([land, SEA]), units)[480:]
    assert 12 < np.median(result) < 32
    assert np.median(result[SEA > 255]) > 240
