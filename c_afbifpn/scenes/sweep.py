"""Reads many windows of a raster, from top to bottom, without decoding any pixel twice.

GDAL's own cache cannot: it thrashes as soon as a row of windows outgrows it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from .raster import Raster, Window

SLAB_ROWS = 128
MAX_BYTES = 450 << 20  # Past this, a file is read window by window, where its layout allows.


def sweep(raster: Raster, windows: Sequence[Window]) -> Iterator[np.ndarray]:
    """The pixels of each window. They must be in the order of their top rows."""
    block_height, block_width = raster.block
    rows = -(-SLAB_ROWS // block_height) * block_height
    spans = np.reshape(windows, (-1, 4))
    tallest = (spans[:, 3] - spans[:, 1]).max(initial=0)
    too_wide = (tallest + 2 * rows) * raster.width * raster.itemsize > MAX_BYTES
    sparse = (spans[:, 2:] - spans[:, :2]).prod(1).sum() < raster.width * raster.height / 2
    whole_rows = raster.packed and (block_width >= raster.width or raster.sequential)
    if len(spans) < 2 or ((too_wide or sparse) and not whole_rows):
        yield from (raster.read(*window) for window in windows)
        return
    left, right = spans[:, 0].min(), spans[:, 2].max()
    slabs: dict[int, np.ndarray] = {}
    for x0, y0, x1, y1 in windows:
        tops = range(y0 // rows * rows, y1, rows)
        slabs = {top: slab for top, slab in slabs.items() if top >= tops.start}
        for top in tops:
            if top not in slabs:
                slabs[top] = raster.read(left, top, right, min(top + rows, raster.height))
        columns = slice(x0 - left, x1 - left)
        yield np.concatenate([slabs[top][max(y0 - top, 0) : y1 - top, columns] for top in tops])
