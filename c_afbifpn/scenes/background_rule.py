"""The scaling rule `background-1`: one brightness for a whole image. 8-bit pixels stay as they are.

It reads the background and ignores targets, which may saturate. The scene is sampled in blocks,
and each block gives a level (its 84th percentile) and a speckle spread. White is the greater of

- SEA_TO_WHITE times the dark level, which puts the sea where it is in SSDD, and
- LAND_TO_WHITE times the bright level, which keeps land and rough sea from turning white.

Floats of unknown units are raised to the exponent that gives their speckle the spread of SSDD's.
Squaring doubles the spread of the logarithm, so amplitude and power come out the same.
"""

from dataclasses import dataclass

import cv2
import numpy as np

BLOCK = 32
SEA_TO_WHITE = 7.0
LAND_TO_WHITE = 2.0
DARK_PERCENTILE, BRIGHT_PERCENTILE = 5, 90  # The dark level must be sea where most is land.
SEA_PERCENTILE = 30  # Blocks this dark are taken for sea.
SSDD_SPREAD = 0.46  # the median over SSDD's blocks of log(84th percentile / median)
DB_TO_LOG = float(np.log(10) / 20)


@dataclass(frozen=True)
class BackgroundScaling:
    """grey = 255 * (value / white) ** exponent, where dB are first turned into amplitude.

    `units` is one of "8-bit", "colour", "amplitude", "power", "db" and "amplitude or power".
    """

    units: str
    log_white: float = 0.0
    exponent: float = 1.0

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """(H, W, C), with NaN for nodata -> uint8 of that shape, with 0 for nodata."""
        if pixels.dtype == np.uint8:
            return pixels
        pixels = pixels.astype(np.float32, copy=False)
        with np.errstate(over="ignore"):
            grey = np.exp((_logarithm(pixels, self.units) - self.log_white) * self.exponent)
        return np.rint(np.fmin(np.fmax(grey, 0), 1) * 255).astype(np.uint8)


def fit_background(
    strips: list[np.ndarray], units: str = "auto", integers: bool = False
) -> BackgroundScaling:
    """Fit the rule to (h, w, C) float samples from all over an image, with NaN for nodata.

    Args:
        integers: the file holds whole numbers, as SAR products do for amplitude.
    """
    if strips[0].shape[2] > 1:
        values = np.concatenate([strip.ravel() for strip in strips])
        values = values[np.isfinite(values) & (values > 0)]
        return BackgroundScaling(
            "colour", float(np.log(np.percentile(values, 99.9))) if values.size else 0
        )
    # An undeclared nodata value, such as -9999, and the floor of a dB scale are the lowest value.
    lowest = min(np.min(strip, initial=np.inf, where=np.isfinite(strip)) for strip in strips)
    strips = [np.where(strip == lowest, np.nan, strip) for strip in strips]
    if units == "auto":
        _, levels, _ = _block_statistics([np.where(s == 0, np.nan, s) for s in strips])
        if levels.size and np.percentile(levels, DARK_PERCENTILE) < -1:
            units = "db"
        else:
            units = "amplitude" if integers else "amplitude or power"
    top, levels, spreads = _block_statistics([_logarithm(strip, units) for strip in strips])
    if not levels.size:
        return BackgroundScaling(units)
    sea = levels <= np.percentile(levels, SEA_PERCENTILE)
    dark, bright = np.percentile(levels + spreads, [DARK_PERCENTILE, BRIGHT_PERCENTILE])
    # Land's texture widens the spread of all blocks, and coarse steps widen that of the darkest.
    spread = np.clip(np.median(spreads), *np.median(spreads[sea]) * np.array([0.7, 1]))
    spread = max(spread, (top - dark) / 20)  # This bounds the stretch of an image with no speckle.
    # No speckle spreads over 17 dB: such values are dB times an undeclared factor.
    if spread > 0 and (units == "amplitude or power" or (units == "db" and spread > 2)):
        exponent = SSDD_SPREAD / spread
    else:
        exponent = 0.5 if units == "power" else 1.0
    white = max(dark + np.log(SEA_TO_WHITE) / exponent, bright + np.log(LAND_TO_WHITE) / exponent)
    return BackgroundScaling(units, float(white), float(exponent))


def _logarithm(pixels: np.ndarray, units: str) -> np.ndarray:
    """The natural logarithm of linear values, or of the amplitude behind dB. NaN for nodata."""
    if units != "db":
        return np.log(pixels, out=np.full_like(pixels, np.nan), where=pixels > 0)
    logs = pixels * DB_TO_LOG
    zero = pixels[..., 0] == 0
    if zero.any():
        # 0 dB is a real and bright value, but zeros that reach the edge are an undeclared border.
        _, labels = cv2.connectedComponents(zero.view(np.uint8))
        edge = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        logs[np.isin(labels, edge[edge > 0])] = np.nan
    return logs


def _block_statistics(strips: list[np.ndarray]) -> tuple[float, np.ndarray, np.ndarray]:
    """A level near the top, and the median and spread of each block that holds data."""
    rows = []
    for strip in strips:
        padding = [(0, -side % BLOCK) for side in strip.shape[:2]]
        padded = np.pad(strip[..., 0], padding, constant_values=np.nan)
        tiled = padded.reshape(-1, BLOCK, padded.shape[1] // BLOCK, BLOCK).swapaxes(1, 2)
        rows.append(tiled.reshape(-1, BLOCK * BLOCK))
    blocks = np.concatenate(rows)
    blocks = np.sort(np.where(np.isfinite(blocks), blocks, np.nan), axis=1)  # NaN sorts last
    counts = np.isfinite(blocks).sum(1)
    picks = (np.maximum(counts - 1, 0)[:, None] * [0.5, 0.84, 1]).astype(int)
    median, upper, highest = np.take_along_axis(blocks, picks, axis=1).T
    usable = counts > counts.max() // 4
    if (usable & (upper > median)).any():  # A flat block is fill, whatever its value.
        usable &= upper > median
    top = float(np.percentile(highest[usable], 99)) if usable.any() else 0.0
    return top, median[usable], (upper - median)[usable]
