"""Detection in whole scenes: tiling, engines, georeferencing, output files and export."""

from .detections import Detections
from .detector import Detector
from .writers import write_detections

__all__ = ["Detections", "Detector", "write_detections"]
