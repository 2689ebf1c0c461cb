import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from c_afbifpn.inference.screening import screen
from c_afbifpn.scenes.raster import ArrayRaster
from c_afbifpn.scenes.scaling import SPECKLE, fit_scaling
from c_afbifpn.scenes.speckle_rule import to_contrast, to_grey
from c_afbifpn.scenes.synthetic import draw_sea

SEA, SHIPS = draw_sea(420, 640, 6, np.random.default_rng(0))


def scaled(array):
    raster = ArrayRaster(array, colour=False)
    pixels = raster.read(0, 0, raster.width, raster.height)
    return fit_scaling(raster, SPECKLE).apply(pixels)[..., 0].astype(int)


def test_a_ship_20_db_above_single_look_sea_has_the_contrast_of_theory():
    """The logarithm of Rayleigh amplitude has a mean of -0.289 and a mean deviation of 0.491."""
    amplitude = np.sqrt(np.random.default_rng(0).standard_exponential((512, 512), np.float32))
    amplitude[200:210, 300:330] = 10
    contrast = to_contrast(scaled(amplitude)[205, 315])
    assert contrast == pytest.approx((np.log(10) + 0.289) * 0.45 / 0.491, rel=0.15)


@given(st.floats(-3, 9))
def test_the_curve_inverts(contrast):
    assert to_contrast(to_grey(np.array(contrast))) == pytest.approx(contrast, abs=1e-6)


@given(st.floats(-6, 6), st.sampled_from(["amplitude", "power", "db"]))
def test_gain_and_units_do_not_change_the_picture(decades, units):
    amplitude = SEA * np.float32(10**decades)
    encoded = {"amplitude": amplitude, "power": amplitude**2, "db": 20 * np.log10(amplitude)}
    assert np.abs(scaled(encoded[units]) - scaled(SEA)).mean() < 0.1


@pytest.mark.parametrize(
    "encoded",
    [
        np.rint(SEA * 20).astype(np.uint16),
        np.interp(20 * np.log10(SEA), [-10, 70], [1, 255]).round().astype(np.uint8),
        np.rint(2000 * np.log10(SEA / 900)).astype(np.int16),
    ],
)
def test_whole_numbers_give_the_picture_of_floats(encoded):
    assert np.abs(scaled(encoded) - scaled(SEA)).mean() < 1


@pytest.mark.parametrize(
    "encode",
    [
        lambda a: a.astype(np.uint8),
        lambda a: a.clip(1) / 255,
        lambda a: a.clip(1) * np.geomspace(0.35, 1, 640),  # a swath that dims by 9 dB
        lambda a: np.hstack([40 * a.clip(1), np.random.default_rng(0).uniform(1, 5, (420, 96))]),
        lambda a: 20 * np.log10(a.clip(1) / 255),
        lambda a: np.interp(20 * np.log10(a.clip(1)), [-2, 68], [1, 255]).round().astype(np.uint8),
    ],
)
def test_ships_stand_out_of_a_sea_that_is_cut_off_at_black(encode):
    grey = scaled(encode((SEA - np.quantile(SEA, 0.35)).clip(0, 255).round()))[:, :640]
    assert np.quantile(grey[SEA > 300], 0.1) > 120 > np.quantile(grey[SEA < 100], 0.999)


def test_a_swath_that_dims_by_9_db_comes_out_even():
    flat = np.sqrt(np.random.default_rng(0).gamma(4.4, 1, (256, 8000))).astype(np.float32)
    grey = scaled(flat * 10 ** np.linspace(-9 / 20, 0, 8000, dtype=np.float32))
    assert np.ptp(grey.reshape(256, 8, -1).mean((0, 2))) < 1.5


@pytest.mark.parametrize("fill", [0, np.nan, -np.inf, -9999, "noise"])
@pytest.mark.parametrize("decibels", [False, True])
def test_a_border_is_black_and_does_not_bend_the_sea(fill, decibels):
    values = 20 * np.log10(SEA / 900) if decibels else SEA
    if fill == "noise":
        noise = np.random.default_rng(0).uniform(0.1, 0.6, (420, 128))
        fill = 20 * np.log10(noise / 900) if decibels else noise
    result = scaled(np.hstack([np.full((420, 128), fill, np.float32), values]))
    assert result[:, :128].max() <= 3
    assert np.abs(result[:, 128:] - scaled(values)).mean() < 1


def test_a_ship_clipped_at_0_db_on_the_edge_is_no_border():
    amplitude = SEA.clip(0, 255)
    amplitude[:22, 98:112], amplitude[:20, 100:110] = 180, 255
    assert scaled(20 * np.log10(amplitude / 255))[:20, 100:110].min() > 80


@pytest.mark.parametrize("value", [0.0, np.nan, 7.0])
@pytest.mark.filterwarnings("error")
def test_flat_images_are_black(value):
    assert not scaled(np.full((3, 5), value)).any()


@given(st.integers(0, 999), st.integers(300, 1100), st.integers(300, 1100))
def test_screening_gives_each_ship_to_one_window_and_drops_the_rest(seed, height, width):
    amplitude, ships = draw_sea(height, width, 3, np.random.default_rng(seed))
    scaling = fit_scaling(ArrayRaster(amplitude, False), SPECKLE)
    parts = np.array(screen([(amplitude, scaling, scaling.background(amplitude))], 1.0))
    windows, owned = parts[:, 0], parts[:, 1]
    for ship in ships:
        holds = (owned[:, :2] <= ship[:2]).all(1) & (owned[:, 2:] >= ship[2:]).all(1)
        assert holds.sum() == 1
        assert (windows[holds, :2] <= ship[:2]).all() and (windows[holds, 2:] >= ship[2:]).all()
    assert (windows[:, 2:] - windows[:, :2]).prod(1).sum() < 500_000
