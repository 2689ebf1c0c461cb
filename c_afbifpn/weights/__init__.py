"""Finding, reading, writing and loading weights. Nothing here runs code from a file."""

from ..requirements import need_detectron2

need_detectron2()

from .loading import load_weights
from .reading import read_weights
from .shared import Weights, write_shared
from .stock import register_handlers, write_stock

__all__ = ["Weights", "load_weights", "read_weights", "write_shared", "write_stock"]

register_handlers()
