import numpy as np
import pytest

from c_afbifpn import Detector
from c_afbifpn.data.synthetic import draw_sea


@pytest.fixture(scope="session")
def detector():
    return Detector(device="cpu", tile=256, overlap=64)


@pytest.fixture(scope="session")
def sea():
    """Amplitude and boxes."""
    return draw_sea(400, 520, 12, np.random.default_rng(4))
