"""Tells fill from data where one value is both: 255 in 8 bits, and 0 in dB."""

import cv2
import numpy as np

LARGEST_SHIP = 20_000  # pixels. A larger patch may be fill without reaching the edge.


def find_fill(same: np.ndarray, bright: np.ndarray) -> np.ndarray:
    """Which of the (H, W) pixels that are `same` as the fill value are fill.

    Fill reaches the edge or is huge, and ends abruptly. Around a saturated ship, a good share of
    the pixels are already `bright`.
    """
    count, labels, stats, _ = cv2.connectedComponentsWithStats(same.view(np.uint8))
    grown = cv2.dilate(labels.astype(np.float32), np.ones((3, 3), np.uint8)).astype(np.int32)
    rim = ~same & (grown > 0)
    abrupt = np.bincount(grown[rim], bright[rim], count) <= np.bincount(grown[rim], None, count) / 3
    wide = np.isin(np.arange(count), edge(labels)) | (stats[:, cv2.CC_STAT_AREA] > LARGEST_SHIP)
    return np.take(abrupt & wide, labels.astype(np.intp)) & same


def edge(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
