"""The scaling rule `speckle-1`: each pixel's height above the local sea, in widths of its speckle.

    contrast = (log amplitude - level) * SPREAD / spread        grey = CURVE(contrast)

`level` and `spread` are the mean and the mean absolute deviation of the logarithm, in the darker
and smoother blocks around the pixel. A gain moves the level and an exponent the spread, so
amplitude, power, dB and their 8-bit stretches all give one picture, however the sea dims across
the swath. The curve is linear in amplitude near the sea, and still rises at the brightest ships.

Pixels are (H, W): whole numbers with 0 for nodata, or float32 with NaN.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .fill import edge, find_fill

SPREAD = 0.45  # of SSDD's sea, so that a contrast is about a logarithm of amplitude there
# Of log amplitude: about 8 looks, and a little over one. Past them the contrast is left physical,
# or a filtered scene would be all clutter, and a chip that one ship fills would be flat.
SPREAD_LIMITS = (0.15, 0.7)
SAMPLES = 8  # along each side of a block
STEP = 4  # pixels between samples
CELL = 4  # blocks along each side of a cell. The background of a cell is that of 3 x 3 cells.
SEA_SHARE = 0.25  # The quantile of the blocks that is taken for sea.
CLIPPED_SHARE = 0.15  # A sea with this much of it at the lowest value was cut off there.
NOISE_DEPTH = 2.0  # Blocks this far (17 dB) below the scene's sea are border noise.
NOISE_SPREADS = 4.0  # The same depth, until the units are known.
WATER_RANGE = 1.15  # Wind and the swath lift inland water by less than this (10 dB) above the sea.
LOWEST, HIGHEST = -4.0, 12.0  # contrasts
DB_TO_LOG = float(np.log(10) / 20)


def to_grey(contrast: np.ndarray) -> np.ndarray:
    return 255 * np.tanh(np.logaddexp(0, contrast) / 5)


def to_contrast(grey: np.ndarray) -> np.ndarray:
    return np.log(np.expm1(5 * np.arctanh(np.clip(grey, 0.5, 254.5) / 255)))


_STEPS = 254 / (HIGHEST - LOWEST)
_CURVE = np.rint([0, *to_grey(np.linspace(LOWEST, HIGHEST, 255))]).astype(np.uint8)


@dataclass(frozen=True)
class Background:
    """(rows, columns) levels and spreads of cells of `side` pixels."""

    level: np.ndarray
    spread: np.ndarray
    side: int

    def at(
        self, grid: np.ndarray, x: int, y: int, shape: tuple[int, ...], by: int = 1
    ) -> np.ndarray:
        """Interpolate values of the cells to `shape` squares of `by` pixels, from pixel (x, y)."""
        side = self.side // by
        x, y = x // by, y // by
        left, top = max(x // side - 1, 0), max(y // side - 1, 0)
        near = grid[top : (y + shape[0]) // side + 2, left : (x + shape[1]) // side + 2]
        fine = cv2.resize(near, None, fx=side, fy=side)
        return fine[y - top * side :, x - left * side :][: shape[0], : shape[1]]


@dataclass(frozen=True)
class SpeckleScaling:
    """
    Attributes:
        units: how the pixels are read, in words.
        logarithmic: the pixels are already logarithms, as dB are.
        gain: the factor from their logarithm to that of amplitude.
        level: the log amplitude of the scene's sea, or of its darker land if it has none.
        black: the log amplitude to add back, where a stretch has cut the sea off at black.
    """

    units: str
    logarithmic: bool = False
    gain: float = 1.0
    level: float = np.nan
    black: float = -np.inf

    def logarithm(self, pixels: np.ndarray) -> np.ndarray:
        """float32 log amplitude. It is not finite for nodata."""
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = (
                pixels.astype(np.float32) if self.logarithmic else np.log(pixels, dtype=np.float32)
            )
            logs = logs if self.gain == 1 else np.multiply(logs, self.gain, out=logs)
            if self.logarithmic and pixels.dtype.kind == "u":
                logs[pixels == 0] = -np.inf
            if self.black > -np.inf:
                logs = np.log1p(np.exp(np.minimum(logs - self.black, 60))) + self.black
        return logs

    def without_fill(self, pixels: np.ndarray) -> np.ndarray:
        """0 dB is a real and bright value, and also what fills an undeclared border."""
        if not self.logarithmic or pixels.dtype.kind != "f" or edge(pixels).all():
            return pixels
        bright = np.abs(pixels * self.gain) < 6 * DB_TO_LOG
        return np.where(find_fill(pixels == 0, bright), np.nan, pixels)

    def background(self, pixels: np.ndarray, zoom: float = 1.0) -> Background | None:
        """None if nothing in `pixels` varies. `zoom` is the factor that they will be resized by."""
        step = _step(pixels, zoom)
        levels, spreads = _block_statistics(self.logarithm(pixels[::step, ::step]))
        if np.isnan(levels).all():
            return None
        floor = np.logaddexp(np.fmax(self.level - NOISE_DEPTH, -np.inf), self.black)
        if not (noise := levels < floor)[np.isfinite(levels)].all():
            spreads[noise] = levels[noise] = np.nan
        level, spread = _sea_quantile(np.stack([levels, spreads]))
        return Background(level, spread.clip(*SPREAD_LIMITS), step * SAMPLES * CELL)

    def grey(self, pixels: np.ndarray, sea: Background, x: int = 0, y: int = 0) -> np.ndarray:
        """uint8, with 0 for nodata. `pixels` start at (x, y) of those that gave `sea`."""
        logs = self.logarithm(pixels)
        logs -= sea.at(sea.level, x, y, pixels.shape)
        logs *= sea.at(_STEPS * SPREAD / sea.spread, x, y, pixels.shape)
        valid = np.isfinite(logs)
        np.clip(logs, LOWEST * _STEPS, HIGHEST * _STEPS, out=logs)
        steps = cv2.convertScaleAbs(logs, beta=1 - LOWEST * _STEPS)
        return cv2.LUT(np.multiply(steps, valid.view(np.uint8), out=steps), _CURVE)

    def brightest_water(self, sea: Background, points: np.ndarray) -> np.ndarray:
        """The contrast at (M, 2) pixels of what lies `WATER_RANGE` above the scene's own sea."""
        columns, rows = (points // sea.side).astype(int).T
        level, spread = sea.level[rows, columns], sea.spread[rows, columns]
        return (self.level + WATER_RANGE - level) * SPREAD / spread

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """(H, W, 1) -> uint8 of that shape."""
        plane = self.without_fill(pixels[..., 0])
        sea = self.background(plane)
        if sea is None:
            return np.zeros(pixels.shape, np.uint8)
        return self.grey(plane, sea)[..., None]


def fit_speckle(samples: list[np.ndarray], units: str, integers: bool) -> SpeckleScaling:
    """Tell the units from windows of a scene, unless `units` gives them.

    Args:
        integers: the file holds whole numbers, as SAR products do for amplitude.
    """
    samples = [window[:: _step(window), :: _step(window)] for window in samples]
    eight_bit = samples[0].dtype == np.uint8
    if units == "auto":
        as_stored = SpeckleScaling(units, logarithmic=True)
        blocks = np.concatenate([_rows(as_stored.logarithm(window)) for window in samples])
        if _looks_logarithmic(blocks, eight_bit):
            units = "db"
        else:
            units = "amplitude" if integers else "amplitude or power"
    gain = {"db": DB_TO_LOG, "power": 0.5}.get(units, 1.0)
    plain = SpeckleScaling(units, units == "db", gain)
    logs = [plain.logarithm(window) for window in samples]
    levels, spreads = np.hstack([np.reshape(_block_statistics(part), (2, -1)) for part in logs])
    name = units if not eight_bit else "8-bit db" if units == "db" else "8-bit"
    if np.isnan(levels).all():
        return SpeckleScaling(name, plain.logarithmic, gain)
    noise = levels < np.nanquantile(levels, SEA_SHARE) - NOISE_SPREADS * np.nanmedian(spreads)
    levels[noise] = spreads[noise] = np.nan
    level, spread = np.nanquantile([levels, spreads], SEA_SHARE, axis=1)
    sea = np.concatenate(list(map(_rows, logs)))[levels <= np.nanmedian(levels)]
    # The factor that is not known matters only at SPREAD_LIMITS, and for `level` and `black`.
    stretch = units == "db" and (integers or spread > 2)
    clipped = (stretch or spread > 0.55) and _is_clipped(sea, spread)
    factor = 1.0
    if stretch:
        factor = (0.8 if clipped else 0.35) / spread
    elif units == "amplitude or power" and spread > (1.25 if clipped else 0.55):
        factor = 0.5
    black = float((level + spread) * factor) if clipped else -np.inf
    return SpeckleScaling(
        name, plain.logarithmic, float(gain * factor), float(level * factor), black
    )


def _is_clipped(blocks: np.ndarray, spread: float) -> bool:
    """Whether each block piles up at its own lowest value, which passes for very wide speckle."""
    lowest = np.where(np.isfinite(blocks), blocks, np.inf).min(1, keepdims=True)
    piled = (blocks <= lowest + 0.9 * spread).sum(1) / (~np.isnan(blocks)).sum(1)
    return bool(np.median(piled) > CLIPPED_SHARE)


def _step(pixels: np.ndarray, zoom: float = 1.0) -> int:
    """A small chip gets small blocks, so that some of them miss its ship."""
    return min(max(min(pixels.shape[:2]) // 48, 1), STEP * max(round(1 / zoom), 1))


def _looks_logarithmic(blocks: np.ndarray, eight_bit: bool) -> bool:
    """Speckle has a long bright tail, and its logarithm a long dark one."""
    blocks = np.sort(blocks[~np.isnan(blocks).any(1)], axis=1)
    low, middle, high = blocks[:, 1], blocks[:, 24:40].mean(1), blocks[:, -2]
    # Where black has cut the dark tail off, the bright half must tell. Each point lies as far from
    # the next in a normal distribution.
    cut = blocks[:, 1] == blocks[:, 8]
    low, middle = np.where(cut, blocks[:, 34], low), np.where(cut, blocks[:, 54], middle)
    varied = np.isfinite(low) & (low < middle) & (middle < high) & np.isfinite(high)
    if not varied.any():
        return False
    if np.quantile(high[varied], SEA_SHARE) < 0:  # Power less its noise can dip below 0, no more.
        return True
    lean = np.log((high[varied] - middle[varied]) / (middle[varied] - low[varied]))
    # Only 8 bits are often a stretch of dB. The bound falls for a chip of a few blocks, whose lean
    # is mostly chance.
    return bool(np.median(lean) < (0.03 if eight_bit else -0.05) - 0.6 / np.sqrt(len(lean)))


def _blocks(values: np.ndarray, side: int) -> np.ndarray:
    """(..., H, W) -> (..., rows, columns, side * side), padded with NaN."""
    *lead, height, width = values.shape
    rows, columns = -(-height // side), -(-width // side)
    padded = np.full((*lead, rows * side, columns * side), np.nan, np.float32)
    padded[..., :height, :width] = values
    tiled = padded.reshape(*lead, rows, side, columns, side).swapaxes(-3, -2)
    return tiled.reshape(*lead, rows, columns, side * side)


def _rows(values: np.ndarray) -> np.ndarray:
    return _blocks(values, SAMPLES).reshape(-1, SAMPLES * SAMPLES)


def _block_statistics(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The level and spread of each block. Both are NaN for one that is flat or nearly empty."""
    blocks = _blocks(logs, SAMPLES)
    missing = ~np.isfinite(blocks)
    blocks[missing] = 0
    ones = np.ones(SAMPLES * SAMPLES, np.float32)  # A product sums short rows fastest.
    counts = len(ones) - missing @ ones
    levels = blocks @ ones / np.maximum(counts, 1)
    blocks -= levels[..., None]
    blocks[missing] = 0
    spreads = np.abs(blocks, out=blocks) @ ones / np.maximum(counts, 1)
    unusable = (counts <= counts.max() / 4) | (spreads <= 1e-5 * np.maximum(np.abs(levels), 1))
    levels[unusable] = spreads[unusable] = np.nan
    return levels, spreads


def _sea_quantile(values: np.ndarray) -> np.ndarray:
    """(2, H, W) values of blocks -> (2, rows, columns) of cells, each from the 3 x 3 around it."""
    cells = np.pad(_blocks(values, CELL), ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=np.nan)
    near = sliding_window_view(cells, (1, 3, 3, CELL * CELL))
    near = np.sort(near.reshape(*near.shape[:3], -1))  # NaN sorts last
    counts = np.isfinite(near).sum(-1, keepdims=True)
    picked = np.take_along_axis(near, (counts * SEA_SHARE).astype(int), -1)[..., 0]
    for grid in picked:
        if (empty := np.isnan(grid)).any():
            grid[empty] = np.median(grid[~empty])
    return picked
