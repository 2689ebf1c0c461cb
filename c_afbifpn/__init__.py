"""C-AFBiFPN and RetinaGate for Detectron2. Importing registers the backbones and the data sets."""

from importlib.util import find_spec

if find_spec("detectron2") is None:
    raise ImportError(
        "c_afbifpn needs Detectron2, which is not on PyPI. Install it with "
        "`conda install -c conda-forge detectron2`, or run `make env` in a checkout of c_afbifpn."
    )

from . import model_zoo, modeling
from .config import add_c_afbifpn_config
from .data import register_dataset
from .inference import Detector

__version__ = "0.1.0"
__all__ = ["Detector", "add_c_afbifpn_config", "model_zoo", "modeling", "register_dataset"]
