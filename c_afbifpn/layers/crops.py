"""Resized crops of a grey image at a fixed cost each, however large they are.

ROIAlign averages every pixel under a crop. This reads the two nearest levels of a pyramid, as a
graphics card does, and runs several times as fast in OpenVINO.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

LEVELS = 3


def crops(images: Tensor, owners: Tensor, centres: Tensor, sides: Tensor, size: int) -> Tensor:
    """(K, 1, size, size) crops, which are zero outside their images.

    Args:
        images: (N, 1, H, W), with H and W divisible by 4.
        owners: (K,) the image of each crop.
        centres, sides: (K, 2) x and y, in pixels.
    """
    extent = torch.stack([torch.full_like(sides[:, 0], images.shape[i]) for i in (3, 2)], dim=1)
    steps = (torch.arange(size, device=sides.device) + 0.5) / size - 0.5
    spans, middles = 2 * sides / extent, 2 * centres / extent - 1
    xs, ys = (middles[:, i, None] + spans[:, i, None] * steps for i in (0, 1))
    # x and y alternate along a row of the grid. An innermost axis of two would not vectorise.
    across = torch.stack([xs, torch.zeros_like(xs)], dim=2).reshape(-1, 1, 2 * size)
    odd = (torch.arange(2 * size, device=sides.device) % 2).to(ys.dtype)
    grid = (ys[..., None] * odd + across).reshape(-1, size, size, 2)
    level = ((sides / size).log2().mean(1) - 0.25).clamp(0, LEVELS - 1).view(-1, 1, 1, 1)
    parts = []
    for i in range(LEVELS):
        images = F.avg_pool2d(images, 2) if i else images
        if len(images) == 1:
            sampled = F.grid_sample(images, grid.reshape(1, -1, size, 2), align_corners=False)
        else:
            sampled = F.grid_sample(images[owners], grid, align_corners=False)
        parts.append(sampled.reshape(-1, 1, size, size) * (1 - (level - i).abs()).clamp(min=0))
    return sum(parts[1:], parts[0])
