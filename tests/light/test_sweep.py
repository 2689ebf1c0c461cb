import numpy as np
import pytest

from c_afbifpn.inference.tiling import tile_windows
from c_afbifpn.scenes.raster import open_raster
from c_afbifpn.scenes.sweep import sweep

from ..support import UTM, write_raster


@pytest.mark.parametrize("layout", [{}, {"tiled": True, "blockxsize": 48, "blockysize": 80}])
def test_a_compressed_file_is_decoded_once(layout, tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(1, 9999, (700, 530), np.uint16)
    path = write_raster(tmp_path / "a.tif", pixels, compress="deflate", **layout, **UTM)
    windows, reads = tile_windows(530, 700, 256, 40), []
    with open_raster(path, False) as raster:
        read = raster.read
        monkeypatch.setattr(raster, "read", lambda *w: reads.append(read(*w)) or reads[-1])
        for (x0, y0, x1, y1), tile in zip(windows, sweep(raster, windows), strict=True):
            assert (tile[..., 0] == pixels[y0:y1, x0:x1]).all()
    assert sum(part.size for part in reads) == pixels.size
