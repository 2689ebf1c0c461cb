"""Annotation formats, built-in data sets, pixel scaling and augmentation."""

from .builtin import register_builtin
from .catalog import Dataset, load_dataset, register_dataset
from .raster import read_image

__all__ = ["Dataset", "load_dataset", "read_image", "register_dataset"]

register_builtin()
