"""The shipped file against its published scores."""

import numpy as np
import pytest

from c_afbifpn import Detector, engine, model_zoo
from c_afbifpn.data import load_dataset
from c_afbifpn.weights import read_weights

from ..support import ROOT, iou, read_json

LITE = "SSDD/ship_lite.yaml"


def test_eval_only_repeats_the_published_scores(datasets, tmp_path):
    url = model_zoo.get_checkpoint_url(LITE)
    options = ["MODEL.WEIGHTS", url, "MODEL.DEVICE", "cpu", "OUTPUT_DIR", str(tmp_path)]
    engine.main(["--config-file", LITE, "--eval-only", *options])
    scores = read_json(tmp_path / "eval_1/scores.json")["ssdd_test"]["bbox"]
    published = read_json(ROOT / "results/ship_lite/shipped/scores.json")
    assert scores == pytest.approx(published["ssdd_test"]["bbox"], abs=0.1)
    assert scores == pytest.approx(read_weights(url).scores["ssdd_test"]["bbox"], abs=0.1)
    assert scores["AP"] >= 60
    assert scores["AP50"] >= 95


def test_no_side_of_a_box_is_off_on_average(datasets):
    detector, errors = Detector(device="cpu"), []
    for record in load_dataset("ssdd_train").records[::12]:
        truth = np.array([annotation["bbox"] for annotation in record["annotations"]])
        if len(found := detector(record["file_name"]).boxes):
            overlap = iou(truth, found)
            errors += list((found[overlap.argmax(1)] - truth)[overlap.max(1) > 0.5])
    assert len(errors) > 100
    assert np.abs(np.median(errors, axis=0)).max() < 0.5
