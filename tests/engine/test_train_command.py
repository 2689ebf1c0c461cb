"""`c-afbifpn train`, and what every run owes its user."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from detectron2.engine import DefaultPredictor
from detectron2.structures import ImageList, Instances, pairwise_iou_rotated
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from c_afbifpn import Detector, model_zoo
from c_afbifpn.config_file import load_config
from c_afbifpn.data import Dataset, load_dataset
from c_afbifpn.data.rotated import rotated_boxes, rotated_corners
from c_afbifpn.engine import recipe
from c_afbifpn.engine.evaluation import evaluate
from c_afbifpn.engine.flips import FlippingEngine, vote
from c_afbifpn.engine.job import prepare
from c_afbifpn.errors import UserError
from c_afbifpn.inference.detections import Detections
from c_afbifpn.modeling.build import build_detector
from c_afbifpn.scenes.synthetic import draw_sea
from c_afbifpn.scoring import metrics
from c_afbifpn.scoring.mistakes import find_mistakes
from c_afbifpn.weights import Weights, load_weights, read_weights
from c_afbifpn.weights.classes import for_classes
from c_afbifpn.weights.shared import portable_settings

from ..data.layouts import write
from ..data.test_scene_labels import geojson, on_map
from ..support import (
    C_AFBIFPN,
    DEMO,
    FROM_SCRATCH,
    RETINAGATE,
    SMALL,
    UTM,
    command,
    read_json,
    small_config,
    train,
    write_raster,
)

SHIP = "c_afbifpn://ship.safetensors"
ROTATED = "SSDD/rotated_rcnn_R_50_C_AFBiFPN.yaml"
QUICK = {"SOLVER.IMS_PER_BATCH": 2, "INPUT.PATCH.SIZE": 128, "MODEL.DEVICE": "cpu", "SEED": 0}


@pytest.fixture
def scene_folder(sea, tmp_path):
    """A scene whose ships are labelled with points, and one island."""
    (folder := tmp_path / "data").mkdir()
    write_raster(folder / "a.tif", sea[0], **UTM)
    points = [*shapely.centroid(shapely.box(*sea[1].T)), shapely.Point(5, 5)]
    rows = [{"class": "ship"}] * len(sea[1]) + [{"class": "island"}]
    geojson(folder / "a.geojson", on_map(points), rows)
    return folder


def log(folder):
    return (folder / "log.txt").read_text()


def test_a_scene_trains_into_a_model_for_detect(scene_folder, sea, tmp_path):
    options = [word for pair in QUICK.items() for word in ("--set", *pair)]
    command("train", scene_folder, "--output", run := scene_folder / "run", "--steps", 12, *options)
    start, tuned = read_weights(SHIP), read_weights(run / "model.safetensors")
    assert (tuned.classes, tuned.measures_hulls) == (["ship"], True)
    assert "background: 1 of island" in log(run)
    assert "data:auto_val: the starting model scores" in log(run)
    assert "copypaste: AP,AP50,AP75,APs,APm,APl" in log(run)
    statistics = [key for key in start.state if key.endswith("running_mean")]
    assert statistics
    assert all(torch.equal(tuned.state[key], start.state[key].float()) for key in statistics)
    detectors = Detector(run, 0.3, "cpu", "torch"), Detector(run, 0.3, "cpu")
    assert type(detectors[1].engine).__name__ == "OpenVinoEngine"
    exact, light = (detector(sea[0]) for detector in detectors)
    assert len(exact) >= len(sea[1])
    assert light.boxes == pytest.approx(exact.boxes, abs=0.1)
    assert {path.name for path in run.glob("pictures/*") if Image.open(path).width > 100} == {
        f"{name}.png" for name in ("curves", "precision_recall", "confusion", "mistakes")
    }
    assert not any(run.glob(".partial*"))
    with pytest.raises(SystemExit, match="set --output to a new folder"):
        command("train", scene_folder, "--output", run)


def test_the_best_weights_outlast_a_resume(scene_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(recipe, "_export", lambda *_: None)
    ruinous = QUICK | {"SOLVER.BASE_LR": 0.5, "SOLVER.EMA_DECAY": 0.0}
    recipe.train_folder(scene_folder, tmp_path / "run", steps=4, options=ruinous)
    recipe.train_folder(scene_folder, tmp_path / "run", steps=6, resume=True)
    assert "from iteration 4" in log(tmp_path / "run")
    kept = read_weights(tmp_path / "run/model.safetensors").state
    torch.testing.assert_close(kept, read_weights(SHIP).state, check_dtype=False)
    assert "No checkpoint beat the starting model" in log(tmp_path / "run")


def test_two_runs_in_one_process_keep_their_own_logs(chips, tmp_path):
    for name in "ab":
        train(chips, tmp_path / name, "SOLVER.MAX_ITER", 1)
    assert [log(tmp_path / name).count("Training on") for name in "ab"] == [1, 1]


def test_the_start_goes_by_the_data(chips, datasets):
    photos, radar = load_dataset("aquarium_test"), load_dataset("ssdd_test")
    starts = [recipe._start(None, dataset) for dataset in (photos, radar)]
    assert [(layers[-1][0], known) for layers, known in starts] == [
        ("photos.yaml", []),
        (SHIP, ["ship"]),
    ]
    few, many = (
        recipe._schedule(*starts[1], [d], None) for d in (load_dataset(f"{chips}:val"), radar)
    )
    assert all(few[key] < many[key] for key in ("SOLVER.MAX_ITER", "SOLVER.BASE_LR"))
    renamed, new = (
        recipe._schedule(*starts[1], [replace(load_dataset(f"{chips}:val"), classes=[name])], None)
        for name in ("Vessel", "iceberg")
    )
    assert renamed == few
    assert new["SOLVER.BASE_LR"] > many["SOLVER.BASE_LR"]


def test_a_run_that_gets_worse_says_so(chips, finished_run, tmp_path):
    start = ["MODEL.WEIGHTS", finished_run / "model.safetensors", "SOLVER.EMA_DECAY", 0]
    train(chips, tmp_path, *start, "SOLVER.MAX_ITER", 3, "SOLVER.BASE_LR", 0.1)
    assert read_json(tmp_path / "start/scores.json") == read_json(
        finished_run / "inference/scores.json"
    )
    assert "WARNING: chips:val: the starting model" in log(tmp_path)


def options_for(data, *more):
    return ["DATASETS.TRAIN", f"{data}:train", "DATASETS.TEST", f"{data}:val", *map(str, more)]


@pytest.mark.parametrize(("steps", "kept"), [(100, True), (2000, False)])
def test_lengths_are_kept_only_by_a_gentle_run(steps, kept, chips):
    options = ["MODEL.WEIGHTS", SHIP, "SOLVER.FREEZE_NORMS", True, "SOLVER.BASE_LR", 1e-4]
    job = prepare("ship.yaml", options_for(chips, *options, "SOLVER.MAX_ITER", steps))
    assert (job.cfg.MODEL.SHIP.HULLS, "no lengths" in str(job.remarks)) == (kept, not kept)


def test_test_images_that_are_in_train_are_named(chips, tmp_path):
    data = shutil.copytree(chips, tmp_path / "chips")
    assert prepare(DEMO, options_for(data)).remarks == []
    brighter = Image.open(data / "train/train_0003.png").point(lambda grey: grey * 1.1)
    brighter.save(data / "val/val_0001.png", "JPEG", quality=90)
    (remark,) = prepare(DEMO, options_for(data)).remarks
    assert remark.startswith("1 of the 5 images")
    assert remark.endswith("val_0001.png.")


def test_resume_knows_its_data_wherever_that_lies(chips, finished_run, tmp_path):
    data = shutil.copytree(chips, tmp_path / "chips")
    options = options_for(data, "OUTPUT_DIR", finished_run)
    prepare(str(finished_run / "config.yaml"), options, resume=True)
    shutil.copy(data / "val/val_0000.png", data / "train/train_0000.png")
    with pytest.raises(UserError, match="other images or labels"):
        prepare(str(finished_run / "config.yaml"), options, resume=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["INPUT.MIN_SIZE_TEST", 200], "never resizes"),
        (["MODEL.PIXEL_MEAN", "1,2"], "one or three numbers"),
        (["MODEL.PIXEL_STD", "0"], "above 0"),
        (["MODEL.ROI_HEADS.NAME", "RROIHeads"], "Add: MODEL.ANCHOR_GENERATOR.NAME Rotated"),
        (["DATASETS.CLASSES", "shipp"], "mean ship"),
        (["TEST.KEEP_BEST", True, "DATASETS.TEST", "()"], "needs a validation set"),
    ],
)
def test_a_config_that_cannot_work_is_refused(options, message, chips):
    with pytest.raises(UserError, match=message):
        prepare(DEMO, options_for(chips, *options))


def test_a_failed_start_does_not_block_the_next_try(chips, tmp_path):
    with pytest.raises(SystemExit, match="diverged"):
        train(chips, tmp_path, "SOLVER.BASE_LR", 1e12)
    train(chips, tmp_path, "SOLVER.MAX_ITER", 1, "MODEL.PIXEL_MEAN", 40, "MODEL.PIXEL_STD", 50)
    assert read_weights(tmp_path / "model.safetensors").setting("MODEL.PIXEL_MEAN") == [40] * 3


def test_evaluation_scores_what_detect_finds(tmp_path):
    amplitude, boxes = draw_sea(300, 1300, 9, np.random.default_rng(1))
    coarse = UTM | {"transform": UTM["transform"] * UTM["transform"].scale(2.5)}
    path = write_raster(tmp_path / "a.tif", amplitude, **coarse)  # It is zoomed, and tiled.
    annotations = [{"bbox": box, "category_id": 0} for box in boxes.tolist()]
    dataset = Dataset(
        "one", [{"file_name": str(path), "image_id": 0, "annotations": annotations}], ["ship"]
    )
    weights = read_weights(SHIP)
    evaluate(weights.config(), weights.state, [dataset], tmp_path)
    scored = [
        p for p in read_json(tmp_path / "one/coco_instances_results.json") if p["score"] >= 0.3
    ]
    found = metrics.as_predictions(Detector(weights, 0.3, "cpu")(path), 0)
    assert len(found) > 4
    assert np.array([p["bbox"] for p in scored]) == pytest.approx(
        np.array([p["bbox"] for p in found]), abs=0.01
    )


def test_images_with_no_labels_are_predicted_on(chips, finished_run, tmp_path):
    content = read_json(chips / "val/annotations.json")
    del content["annotations"]
    content["categories"][0]["id"] = 9
    write(tmp_path / "annotations/image_info_test-dev2017.json", json.dumps(content))
    shutil.copytree(chips / "val", tmp_path / "test2017", ignore=shutil.ignore_patterns("*.json"))
    options = ["MODEL.WEIGHTS", finished_run / "model.safetensors"]
    train(
        chips,
        tmp_path / "out",
        "--eval-only",
        *options,
        "DATASETS.TEST",
        f"{tmp_path}:test-dev2017",
    )
    expected = read_json(finished_run / "inference/chips_val/coco_instances_results.json")
    predictions = read_json(next(tmp_path.glob("out/eval_1/*/coco_instances_results.json")))
    assert predictions == [p | {"category_id": 9} for p in expected] != []


@pytest.fixture
def outlined(chips, tmp_path):
    """The chips as YOLO, with a diamond in each box."""
    for split in ("train", "val"):
        for record in load_dataset(f"{chips}:{split}").records:
            (tmp_path / split).mkdir(exist_ok=True)
            path = tmp_path / shutil.copy(record["file_name"], tmp_path / split)
            lines = [
                " ".join(map(str, [0, *np.ravel(np.divide(diamond, [96, 64]))]))
                for x0, y0, x1, y1 in (a["bbox"] for a in record["annotations"])
                for diamond in [[(x0, y0 + 4), (x0 + 4, y0), (x1, y1 - 4), (x1 - 4, y1)]]
            ]
            write(path.with_suffix(".txt"), "\n".join(lines))
    return tmp_path


def test_yolo_polygons_train_masks(outlined, tmp_path):
    masks = ["MODEL.MASK_ON", True, "MODEL.ROI_MASK_HEAD.CONV_DIM", 8, "SOLVER.MAX_ITER", 1]
    train(outlined, tmp_path / "run", *masks)
    assert "loss_mask" in (tmp_path / "run/metrics.json").read_text()
    assert "copypaste: Task: segm" in log(tmp_path / "run")


@pytest.mark.parametrize(
    ("neck", "patch"), [("build_resnet_afbifpn_backbone", 64), ("build_se_resnet_gfpn_backbone", 0)]
)
def test_both_necks_run_under_rotated_heads(neck, patch, outlined, chips, tmp_path):
    options = [*SMALL, *FROM_SCRATCH, "MODEL.BACKBONE.NAME", neck, "INPUT.PATCH.SIZE", patch]
    options += ["SOLVER.MAX_ITER", 2, "MODEL.RPN.POST_NMS_TOPK_TEST", 10, "SEED", 0]
    with pytest.raises(SystemExit, match="only upright boxes"):
        train(chips, tmp_path / "run", *options, config=ROTATED)
    train(outlined, tmp_path / "run", *options, config=ROTATED)
    found = read_json(next(tmp_path.glob("run/inference/*/coco_instances_results.json")))[0]
    corners = np.reshape(found["rotated_box"], (4, 2)).clip(0, [96, 64])
    assert found["bbox"] == pytest.approx([*corners.min(0), *np.ptp(corners, axis=0)])
    assert len(Detector(tmp_path / "run", 0.01)(next(outlined.glob("val/*.png"))))


def test_near_rrpn_proposes_what_rrpn_does():
    models = [
        build_detector(
            small_config(
                ROTATED, "MODEL.PROPOSAL_GENERATOR.NAME", name, "MODEL.RPN.PRE_NMS_TOPK_TEST", 80
            )
        )
        for name in ("NearRRPN", "RRPN")
    ]
    maps = {f"p{i}": 30 * torch.randn(2, 32, 128 >> i, 128 >> i) for i in range(2, 7)}
    models[1].load_state_dict(models[0].state_dict())
    images = ImageList(torch.zeros(2, 3, 128, 128), [(128, 128), (100, 120)])
    ours, stock = (model.eval().proposal_generator(images, maps)[0] for model in models)
    for a, b in zip(ours, stock, strict=True):
        torch.testing.assert_close(a.proposal_boxes.tensor, b.proposal_boxes.tensor)
    ships = rotated_boxes(np.random.default_rng(0).uniform(20, 70, (3, 3, 2)))
    targets, results = [Instances((128, 128), gt_boxes=own) for own in (ships, ships[:0])], []
    for rpn in (model.proposal_generator for model in models):
        torch.manual_seed(0)
        results.append(
            rpn.label_and_sample_anchors(rpn.anchor_generator([*maps.values()]), targets)
        )
    torch.testing.assert_close(*results)


@given(st.integers(0, 999))
def test_rotated_overlaps_equal_detectron2s(seed):
    rng = np.random.default_rng(seed)
    drawn = rng.uniform([40, 40, 5, 5, -180], [60, 60, 50, 50, 180], (2, 5))
    corners = list(map(rotated_corners, drawn))
    boxes = rotated_boxes(corners)
    given = type(boxes)(torch.tensor(drawn, dtype=torch.float32))
    again = shapely.polygons(list(map(rotated_corners, boxes.tensor)))
    assert shapely.hausdorff_distance(again, shapely.polygons(corners)).max() < 0.01
    assert (boxes.tensor[:, 2] >= boxes.tensor[:, 3]).all()
    a, b = (
        {"bbox": [0, 0, 99, 99], "category_id": 0, "rotated_box": c.ravel().tolist()}
        for c in corners
    )
    truth = metrics.ground_truth(Dataset("", [{"image_id": 0, "annotations": [a]}], ["a"]), True)
    overlap = metrics.match(truth, [b | {"image_id": 0, "score": 1}]).ious[0, 0]
    assert overlap[0, 0] == pytest.approx(float(pairwise_iou_rotated(given, given)[0, 1]), abs=1e-3)


def test_flips_give_back_each_box_and_keep_the_labels_offset():
    class Bright:
        description, batch = None, 1

        def __call__(self, tiles):
            spots = [np.argwhere(tile[..., 0])[:, ::-1] for tile in tiles]
            boxes = [np.hstack([at.min(0), at.max(0) + 1]) - 0.4 for at in spots]
            return [Detections(box[None], np.array([0.8]), np.array([0])) for box in boxes]

    tile = np.zeros((40, 70, 1), np.uint8)
    tile[5:12, 20:50] = 1
    engine = FlippingEngine(Bright(), load_config(C_AFBIFPN))
    engine.offset = 0.4
    (found,) = engine([tile])
    assert (len(engine.flips), found.scores) == (8, pytest.approx([0.8]))
    assert found.boxes[0] == pytest.approx(np.array([20, 5, 50, 12]) - 0.4)


def test_views_vote_by_their_scores():
    one = Detections(
        np.array([[0.0, 0, 10, 10], [50, 0, 60, 9]]), np.array([0.9, 0.6]), np.zeros(2, int)
    )
    other = Detections(np.array([[0.0, 0, 14, 10]]), np.array([0.3]), np.zeros(1, int))
    found = vote([one, other, Detections()])
    assert found.boxes == pytest.approx(np.array([[0, 0, 11, 10], [50, 0, 60, 9]]))
    assert found.scores == pytest.approx([0.4, 0.2])


def test_evaluation_with_flips(chips, finished_run, tmp_path):
    options = ["MODEL.WEIGHTS", finished_run / "model.safetensors", "TEST.AUG.ENABLED", True]
    train(chips, tmp_path, "--eval-only", *options)
    flipped, plain = (
        read_json(folder / "scores.json")["chips:val"]["bbox"]["AP50"]
        for folder in (tmp_path / "eval_1", finished_run / "inference")
    )
    assert plain / 2 < flipped != plain


def test_mistakes_and_points():
    labels = [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 60, 20], [80, 0, 90, 10]]
    annotations = [{"bbox": box, "category_id": 0} for box in labels]
    annotations[3]["point"] = True
    truth = metrics.ground_truth(
        Dataset("", [{"image_id": 0, "annotations": annotations}], ["a", "b"])
    )
    found = [([0, 0, 10, 10], 0), ([20, 0, 10, 10], 1), ([0, 50, 9, 9], 1), ([70, -30, 16, 60], 0)]
    predictions = [{"image_id": 0, "bbox": b, "category_id": k, "score": 0.5} for b, k in found]
    mistakes = find_mistakes(truth, predictions)
    assert mistakes.confusion.tolist() == [[2, 1, 1], [0, 0, 0], [0, 1, 0]]
    assert (mistakes.misses, mistakes.false_alarms) == ([truth["annotations"][2]], [predictions[2]])


@pytest.mark.parametrize("name", ["ship.yaml", C_AFBIFPN, RETINAGATE])
def test_known_classes_keep_their_rows(name):
    def config(count):
        keys = ["MODEL.ROI_HEADS.NUM_CLASSES", count, "MODEL.RETINANET.NUM_CLASSES", count]
        return small_config(name, *keys)

    state = build_detector(config(2)).state_dict()
    weights = Weights(state, classes=["a", "b"], settings=portable_settings(config(2)))
    wider = for_classes(weights, ["new", "B", "a"])
    assert load_weights(build_detector(config(3)), config(3), wider, whole=False)
    torch.testing.assert_close(for_classes(wider, ["a", "b"]).state, state)


def test_a_checkpoint_may_hold_numpy_values(finished_run, tmp_path):
    content = torch.load(finished_run / "model_final.pth")
    extra = {"best": np.float64(61.5), "epoch": np.int32(3), "by_class": np.ones(3, np.float32)}
    torch.save(content | extra, tmp_path / "best.pth")
    torch.testing.assert_close(read_weights(tmp_path / "best.pth").state, content["model"])
    torch.save(content | {"best": np.array([{}])}, tmp_path / "objects.pth")
    with pytest.raises(UserError):
        read_weights(tmp_path / "objects.pth")


def test_the_advice_on_safetensors_works(finished_run, tmp_path):
    cfg = model_zoo.get_config(DEMO)
    cfg.MODEL.WEIGHTS = str(shutil.copy(finished_run / "model.safetensors", tmp_path))
    with pytest.raises(UserError) as caught:
        DefaultPredictor(cfg)
    command(*str(caught.value).split("`")[1].split()[1:])
    assert "model" in torch.load(tmp_path / "model.pth")


def test_compare_gives_no_interval_from_one_image(finished_run, tmp_path, capsys):
    for name in ("a", "b"):
        run = shutil.copytree(finished_run, tmp_path / name, ignore=shutil.ignore_patterns("*.pth"))
        truth = read_json(path := run / "inference/chips_val/ground_truth.json")
        path.write_text(json.dumps(truth | {"annotations": truth["annotations"][:1]}))
    write(run / "inference/chips_val/coco_instances_results.json", "[]")
    write(
        run / "config.yaml",
        (run / "config.yaml").read_text().replace("MAX_ITER: 60", "MAX_ITER: 9"),
    )
    command("compare", tmp_path / "a", run)
    row = capsys.readouterr().out.splitlines()[-1]
    assert ("too few test images" in row, "[" in row) == (True, False)
