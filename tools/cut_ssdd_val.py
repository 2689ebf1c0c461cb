"""Draw ssdd_val from ssdd_train, keeping images of the same place on one side.

Usage: python tools/cut_ssdd_val.py > c_afbifpn/data/ssdd_val.txt

Two images show the same place if their thumbnails are alike, or if enough of their ORB features
agree on one shift and zoom. Groups are drawn whole until they hold 12% of the images.
"""

import sys

import cv2
import numpy as np

from c_afbifpn.data import load_dataset, read_image
from c_afbifpn.data.builtin import ssdd_number
from c_afbifpn.labels.duplicates import find_duplicates

SHARE = 0.12
MIN_VOTES, MIN_INLIERS = 6, 10


def overlapping_pairs(images: list[np.ndarray]) -> list[tuple[int, int]]:
    orb = cv2.ORB.create(300)
    points, descriptors, owners = [], [], []
    for i, image in enumerate(images):
        found, described = orb.detectAndCompute(cv2.GaussianBlur(image, (0, 0), 1.2), None)
        if found:
            points += [point.pt for point in found]
            descriptors.append(described)
            owners += [i] * len(found)
    table, xy = np.concatenate(descriptors), np.array(points, np.float32)
    index = cv2.FlannBasedMatcher({"algorithm": 6, "key_size": 22, "multi_probe_level": 1}, {})
    votes: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for matches in index.knnMatch(table, table, k=6):
        for match in matches:
            a, b = match.queryIdx, match.trainIdx
            if owners[a] < owners[b] and match.distance < 40:
                votes.setdefault((owners[a], owners[b]), []).append((a, b))
    pairs = []
    for pair, matched in votes.items():
        if len(matched) >= MIN_VOTES:
            source, target = xy[np.array(matched).T]
            fit, inliers = cv2.estimateAffinePartial2D(source, target)
            # Any two ships look alike, so the features must spread beyond one ship.
            agreed = source[inliers[:, 0] > 0] if fit is not None else source[:0]
            if len(agreed) >= MIN_INLIERS and np.ptp(agreed, axis=0).max() > 60:
                pairs.append(pair)
    return pairs


def main() -> None:
    cv2.setRNGSeed(0)
    paths = [record["file_name"] for record in load_dataset("ssdd_train").records]
    images = [read_image(path, colour=False) for path in paths]
    group = np.arange(len(paths))
    for a, b in overlapping_pairs(images) + find_duplicates(images):
        group[group == group[a]] = group[b]
    chosen: list[int] = []
    for label in np.random.default_rng(0).permutation(np.unique(group)):
        members = np.flatnonzero(group == label)
        if len(chosen) + len(members) <= SHARE * len(paths):
            chosen += members.tolist()
    sizes = np.bincount(group)
    print(f"{(sizes > 0).sum()} groups, the largest of {np.sort(sizes)[-5:]}", file=sys.stderr)
    print(*sorted(ssdd_number(paths[i]) for i in chosen), sep="\n")


if __name__ == "__main__":
    main()
