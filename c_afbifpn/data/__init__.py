"""The catalogue of data sets, and the batches that are made from them."""

from ..requirements import need_detectron2

need_detectron2()

from ..scenes.images import read_image
from .builtin import register_builtin
from .catalog import Dataset, load_dataset, register_dataset

__all__ = ["Dataset", "load_dataset", "read_image", "register_dataset"]

register_builtin()
