import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import COCOEvaluator
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from detectron2.structures import Boxes, BoxMode, Instances
from hypothesis import given
from hypothesis import strategies as st

from c_afbifpn.data import Dataset, load_dataset
from c_afbifpn.scoring import metrics
from c_afbifpn.scoring.bootstrap import ResampledAP


def random_case(seed, difficult=0.0):
    rng, records, predictions = np.random.default_rng(seed), [], []
    for i in range(6):
        corners = rng.integers(0, 200, (rng.integers(2, 7), 2))
        boxes = np.hstack([corners, corners + rng.integers(8, 140, corners.shape)])
        annotations = [
            {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": j % 2}
            | {"difficult": i > 0 and rng.random() < difficult}
            for j, box in enumerate(boxes.tolist())
        ]
        size = {"file_name": str(i), "width": 400, "height": 400}
        records.append({"image_id": i, "annotations": annotations, **size})
        for annotation in annotations * 2:
            x0, y0, x1, y1 = (annotation["bbox"] + rng.normal(0, 2, 4)).tolist()
            found = {"bbox": [x0, y0, abs(x1 - x0), abs(y1 - y0)], "score": rng.random()}
            label = annotation["category_id"] if rng.random() < 0.8 else int(rng.integers(2))
            predictions.append({"image_id": i, "category_id": label, **found})
    return Dataset("case", records, ["a", "b"]), predictions


def stock_scores(name, records, predictions, folder):
    evaluator = COCOEvaluator(name, output_dir=str(folder), use_fast_impl=False)
    evaluator.reset()
    for record in records:
        own = [p for p in predictions if p["image_id"] == record["image_id"]]
        boxes = torch.tensor([p["bbox"] for p in own]).reshape(-1, 4)
        found = Instances(
            (1, 1), pred_boxes=Boxes(BoxMode.convert(boxes, BoxMode.XYWH_ABS, BoxMode.XYXY_ABS))
        )
        found.scores = torch.tensor([p["score"] for p in own])
        found.pred_classes = torch.tensor([p["category_id"] for p in own])
        evaluator.process([record], [{"instances": found}])
    return evaluator.evaluate()["bbox"]


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_coco_evaluators(seed, tmp_path):
    dataset, predictions = random_case(seed)
    DatasetCatalog.register(name := f"random_case_{seed}", lambda: dataset.records)
    MetadataCatalog.get(name).thing_classes = dataset.classes
    expected = stock_scores(name, dataset.records, predictions, tmp_path)
    scores = metrics.coco_scores(metrics.ground_truth(dataset), predictions)
    assert scores == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("name", ["ssdd_test", "aquarium_valid", "aquarium_test"])
def test_the_truth_scores_100(name, datasets, tmp_path):
    dataset = load_dataset(name)
    truth = metrics.ground_truth(dataset)
    predictions = [{**annotation, "score": 1.0} for annotation in truth["annotations"]]
    assert metrics.coco_scores(truth, predictions)["AP"] == pytest.approx(100)
    assert stock_scores(name, dataset.records, predictions, tmp_path)["AP"] == pytest.approx(100)


def one_image(boxes, **flags):
    annotations = [{"bbox": box, "category_id": 0, **flags} for box in boxes]
    return metrics.ground_truth(
        Dataset("one", [{"image_id": 0, "annotations": annotations}], ["a"])
    )


def test_more_than_100_objects_are_scored():
    truth = one_image([[10 * i, 0, 10 * i + 8, 8] for i in range(300)])
    predictions = [{**annotation, "score": 0.9} for annotation in truth["annotations"]]
    assert metrics.coco_scores(truth, predictions)["AP"] == pytest.approx(100)
    assert metrics.coco_scores(truth, [])["AP"] == 0


def test_a_difficult_object_may_be_found_or_missed():
    truth = one_image([[0, 0, 9, 9], [20, 0, 29, 9]])
    truth["annotations"][1]["area"] = one_image([[20, 0, 29, 9]], difficult=True)["annotations"][0][
        "area"
    ]
    both = [{**a, "score": a["id"] / 3} for a in truth["annotations"]]
    assert [metrics.coco_scores(truth, p)["AP"] for p in (both, both[:1])] == pytest.approx(
        [100] * 2
    )


def test_best_threshold_parts_hits_from_misses():
    truth = one_image([[0, 0, 9, 9], [20, 0, 29, 9]])
    hits = [{**a, "score": s} for a, s in zip(truth["annotations"], (0.9, 0.6), strict=True)]
    miss = {"image_id": 0, "category_id": 0, "bbox": [50, 50, 9, 9], "score": 0.2}
    assert metrics.best_threshold((truth, [*hits, miss])) == 0.4
    assert metrics.best_threshold((truth, [miss])) is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("eleven_points", [True, False])
def test_voc_map_equals_detectron2s(seed, eleven_points, tmp_path):
    dataset, predictions = random_case(seed, difficult=0.3)
    (tmp_path / "list.txt").write_text("\n".join(map(str, range(6))))
    for record in dataset.records:
        objects = "".join(
            f"<object><name>{'ab'[a['category_id']]}</name><pose/><truncated>0</truncated>"
            f"<difficult>{a['difficult']:d}</difficult><bndbox><xmin>{x0 + 1}</xmin>"
            f"<ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
            for a in record["annotations"]
            for x0, y0, x1, y1 in [a["bbox"]]
        )
        (tmp_path / f"{record['image_id']}.xml").write_text(f"<annotation>{objects}</annotation>")
    scores = metrics.voc_scores(metrics.ground_truth(dataset), predictions, eleven_points)
    for label, name in enumerate("ab"):
        lines = [
            f"{p['image_id']} {p['score']} {x + 1} {y + 1} {x + w} {y + h}"
            for p in predictions
            for x, y, w, h in [p["bbox"]]
            if p["category_id"] == label
        ]
        (tmp_path / f"{name}.txt").write_text("\n".join(lines))
        paths = (str(tmp_path / file) for file in ("{}.txt", "{}.xml", "list.txt"))
        assert scores[f"AP-{name}"] == pytest.approx(
            100 * voc_eval(*paths, name, 0.5, eleven_points)[2]
        )


@given(st.integers(0, 99), st.lists(st.integers(0, 3), min_size=6, max_size=6).filter(any))
def test_resampled_ap_equals_ap_on_repeated_images(seed, counts):
    dataset, predictions = random_case(seed)
    copies = [(i, 10 * i + k) for i, count in enumerate(counts) for k in range(count)]
    records = [{**dataset.records[i], "image_id": new} for i, new in copies]
    repeated = [
        {**p, "image_id": new} for i, new in copies for p in predictions if p["image_id"] == i
    ]
    truth = metrics.ground_truth(Dataset("copies", records, dataset.classes))
    resampled = ResampledAP(metrics.ground_truth(dataset), predictions)(np.array(counts))
    assert resampled == pytest.approx(metrics.coco_scores(truth, repeated)["AP"])


def test_an_overlap_of_exactly_a_half_is_enough_for_voc():
    """The devkit's VOCevaldet.m tests `ovmax>=VOCopts.minoverlap`."""
    truth = one_image([[0, 0, 20, 10]])
    found = [
        {"image_id": 0, "category_id": 0, "bbox": [0, 0, w, 10], "score": 1} for w in (10, 9.9)
    ]
    assert [metrics.voc_scores(truth, [p], False)["mAP"] for p in found] == [100, 0]
