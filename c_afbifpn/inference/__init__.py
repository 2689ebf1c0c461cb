"""Detection in whole scenes: engines, screening, tiles and seams."""

from ..outputs.writers import write_detections
from .detections import Detections
from .detector import Detector

__all__ = ["Detections", "Detector", "write_detections"]
