"""The shipped files against their published scores."""

import re
from pathlib import Path

import numpy as np
import pytest

from c_afbifpn import Detector, engine, model_zoo
from c_afbifpn.data import load_dataset
from c_afbifpn.engine.comparison import Run
from c_afbifpn.scoring.metrics import coco_scores

from ..support import ROOT, iou, read_json


@pytest.mark.parametrize(
    ("config", "dataset"),
    [
        ("ship.yaml", "ssdd_test"),
        ("SSDD/ship_lite.yaml", "ssdd_test"),
        ("Aquarium/retinagate_lite.yaml", "aquarium_test"),
    ],
)
def test_eval_only_repeats_the_published_scores(config, dataset, datasets, tmp_path):
    options = ["MODEL.WEIGHTS", model_zoo.get_checkpoint_url(config), "DATASETS.TEST", dataset]
    options += ["MODEL.DEVICE", "cpu", "OUTPUT_DIR", str(tmp_path)]
    engine.main(["--config-file", config, "--eval-only", *options])
    scores = read_json(tmp_path / "eval_1/scores.json")[dataset]["bbox"]
    published = read_json(ROOT / f"results/{Path(config).stem}/shipped/scores.json")
    assert scores == pytest.approx(published[dataset]["bbox"], abs=0.1)
    log = (tmp_path / "eval_1/log.txt").read_text()
    named = re.findall(r"(\S+) is scored on SSDD's official 2021 boxes", log)
    assert set(named) == {dataset} & {"ssdd_test"}


def test_kept_predictions_give_the_published_score(datasets):
    run = Run(ROOT / "results/ship_lite/shipped", "ssdd_test")
    published = read_json(run.path / "scores.json")["ssdd_test"]["bbox"]["AP"]
    assert coco_scores(run.truth, run.predictions)["AP"] == pytest.approx(published, abs=0.02)


def test_no_side_of_a_box_is_off_on_average(datasets):
    detector, errors = Detector(device="cpu"), []
    for record in load_dataset("ssdd_train").records[::12]:
        truth = np.array([annotation["bbox"] for annotation in record["annotations"]])
        if len(found := detector(record["file_name"]).boxes):
            overlap = iou(truth, found)
            errors += list((found[overlap.argmax(1)] - truth)[overlap.max(1) > 0.5])
    assert len(errors) > 100
    assert np.abs(np.median(errors, axis=0)).max() < 0.5
