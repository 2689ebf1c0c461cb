import json
import resource
import shutil
import signal
import subprocess
import time

import pytest
import torch
from PIL import Image

from c_afbifpn.config_text import CONFIGS
from c_afbifpn.engine.job import prepare
from c_afbifpn.engine.run_folder import RunFolder
from c_afbifpn.errors import UserError
from c_afbifpn.weights import read_weights

from ..data.layouts import LAYOUTS
from ..support import FROM_SCRATCH, RETINAGATE, SMALL, command, read_json, train, train_command

SCHEDULE = ["SOLVER.MAX_ITER", 60, "SOLVER.CHECKPOINT_PERIOD", 20]


def assert_same_model(a, b):
    states = (read_weights(folder / "model.safetensors").state for folder in (a, b))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def start_and_wait(words, path):
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while not any(path.parent.glob(path.name)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)
    return process


def test_a_run_writes_its_records(finished_run):
    entries = [
        json.loads(line) for line in (finished_run / "metrics.json").read_text().splitlines()
    ]
    assert entries[-2]["total_loss"] < entries[0]["total_loss"]
    assert entries[-1]["bbox/AP50"] > 0
    assert [p.name for p in RunFolder(finished_run).checkpoints()] == [
        "model_0000059.pth",
        "model_0000039.pth",
    ]
    assert any(finished_run.glob("events.out.tfevents.*"))
    header = read_weights(finished_run / "model.safetensors").header()
    assert '"classes": ["ship"]' in header
    assert str(finished_run.parents[1]) not in header


@pytest.mark.parametrize("weights", [None, "model.safetensors", "model_final.pth"])
def test_eval_only_repeats_the_scores(weights, chips, finished_run):
    train(
        chips,
        finished_run,
        "--eval-only",
        *(["MODEL.WEIGHTS", finished_run / weights] if weights else []),
    )
    newest = sorted(finished_run.glob("eval_*"))[-1]
    assert read_json(newest / "scores.json") == read_json(finished_run / "inference/scores.json")


def test_resume_after_real_kills_equals_an_unbroken_run(chips, finished_run, tmp_path):
    words = train_command(chips, tmp_path, *SCHEDULE, "--resume")
    process = start_and_wait(words, tmp_path / "metrics.json")
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert len(RunFolder(tmp_path).checkpoints()) == 1
    process = start_and_wait(words, tmp_path / "*model_0000039.pth")  # while it is being written
    process.kill()
    process.wait()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    assert_same_model(tmp_path, finished_run)
    logged = [
        json.loads(line)["iteration"]
        for line in (tmp_path / "metrics.json").read_text().splitlines()
    ]
    assert logged == sorted(set(logged))
    assert not any(tmp_path.glob(".partial*"))


def test_a_full_disk_keeps_the_last_checkpoint(chips, finished_run, tmp_path):
    for name in ("config.yaml", "model_0000039.pth"):
        shutil.copy(finished_run / name, tmp_path)
    done = subprocess.run(
        train_command(chips, tmp_path, *SCHEDULE, "--resume"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "Could not write" in done.stderr
    assert "Traceback" not in done.stderr
    (tmp_path / "model_0000050.pth").write_bytes(b"damaged")
    train(chips, tmp_path, *SCHEDULE, "--resume")
    assert_same_model(tmp_path, finished_run)


def test_retinanet_resumes_exactly(chips, tmp_path):
    options = [
        *SMALL,
        *FROM_SCRATCH,
        "SEED",
        0,
        "SOLVER.MAX_ITER",
        4,
        "SOLVER.CHECKPOINT_PERIOD",
        2,
    ]
    options += ["INPUT.MIN_SIZE_TRAIN", 64, "INPUT.MIN_SIZE_TEST", 64, "--resume"]
    train(chips, tmp_path / "whole", *options, config=RETINAGATE)
    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "whole/model_0000001.pth", tmp_path / "resumed")
    train(chips, tmp_path / "resumed", *options, config=RETINAGATE)
    assert_same_model(tmp_path / "whole", tmp_path / "resumed")


def test_a_random_resnet_learns_at_the_full_rate(chips, finished_run):
    data = ["DATASETS.TRAIN", f"{chips}:train", "DATASETS.TEST", f"{chips}:val"]
    pretrained, random = (
        prepare(RETINAGATE, [*data, "MODEL.WEIGHTS", start]).cfg.SOLVER.RESNET_LR_FACTOR
        for start in (str(finished_run / "model.safetensors"), "")
    )
    assert pretrained < random == 1


def test_a_factor_stated_for_a_random_resnet_is_kept(chips, tmp_path):
    (own := tmp_path / "own.yaml").write_text(
        f"_BASE_: {CONFIGS / RETINAGATE}\nMODEL: {{WEIGHTS: ''}}\nSOLVER: {{RESNET_LR_FACTOR: 0.5}}"
    )
    data = ["DATASETS.TRAIN", f"{chips}:train", "DATASETS.TEST", f"{chips}:val"]
    assert prepare(str(own), data).cfg.SOLVER.RESNET_LR_FACTOR == 0.5


def test_two_processes_train_and_score_as_one_does(chips, tmp_path):
    words = train_command(chips, tmp_path, "SOLVER.MAX_ITER", 60, "--num-gpus", 2)
    assert b"meshgrid" not in subprocess.run(words, check=True, stderr=subprocess.PIPE).stderr
    train(chips, tmp_path, "--eval-only")
    two, one = (
        read_json(tmp_path / f"{f}/scores.json")["chips:val"]["bbox"]
        for f in ("inference", "eval_1")
    )
    assert two["AP"] > 0
    assert two == pytest.approx(one)


def test_two_processes_with_loader_workers_stop_and_save(chips, tmp_path):
    (script := tmp_path / "with_a_gpus_loader.py").write_text(
        "import torch\n"
        "from c_afbifpn import engine\n"
        "from c_afbifpn.data.loader import TrainBatches\n"
        "ahead = TrainBatches.ahead\n"
        "TrainBatches.ahead = lambda self, steps, _: ahead(self, steps, torch.device('cuda'))\n"
        "if __name__ == '__main__':\n"
        "    engine.main()\n"
    )
    options = ["INPUT.PATCH.SIZE", 64, "DATALOADER.NUM_WORKERS", 2, "--num-gpus", 2]
    python, _, *words = train_command(chips, run := tmp_path / "run", *options)
    process = start_and_wait([python, script, *words], run / "metrics.json")
    process.terminate()
    assert process.wait(timeout=120) == 128 + signal.SIGTERM
    assert len(RunFolder(run).checkpoints()) == 1


def test_masks_train_and_are_scored(chips, tmp_path):
    data = shutil.copytree(chips, tmp_path / "chips")
    for path in data.glob("*/annotations.json"):
        content = read_json(path)
        for annotation in content["annotations"]:
            x, y, w, h = annotation["bbox"]
            annotation["segmentation"] = [[x, y, x + w, y, x, y + h]]
        path.write_text(json.dumps(content))
    masks = ["MODEL.MASK_ON", True, "MODEL.ROI_MASK_HEAD.CONV_DIM", 8]
    train(data, tmp_path / "run", *masks, "SOLVER.MAX_ITER", 2)
    assert list(read_json(tmp_path / "run/inference/scores.json")["chips:val"]) == ["bbox", "segm"]


def test_fine_tuning_to_other_classes(finished_run, tmp_path):
    LAYOUTS["voc"](data := tmp_path / "data")
    start = ["MODEL.WEIGHTS", finished_run / "model.safetensors"]
    with pytest.raises(SystemExit, match=r"has the classes \['buoy'\]"):
        train(data, tmp_path / "run", *start, "--eval-only")
    train(data, tmp_path / "run", *start, "SOLVER.MAX_ITER", 1, "SOLVER.BASE_LR", 1e-9)
    before, after = (
        read_weights(f / "model.safetensors") for f in (finished_run, tmp_path / "run")
    )
    assert after.classes == ["boat", "buoy"]
    assert "mAP" in after.scores["data:val"]["voc"]
    key = "roi_heads.box_head.fc1.weight"
    torch.testing.assert_close(after.state[key], before.state[key])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["DATASETS.TEST", "ssdd_tset"], "no data set 'ssdd_tset'"),
        (["DATASETS.TRAIN", "nowhere:train"], "no folder nowhere"),
        (["DATASETS.TRAIN", "()"], "DATASETS.TRAIN is empty"),
        (["SOLVER.BASE_RL", 1], "mean SOLVER.BASE_LR"),
        (["SOLVER.MAX_ITER", "many"], "SOLVER.MAX_ITER in the command line"),
        (["SOLVER.MAX_ITER"], "pairs"),
        (["SOLVER.OPTIMIZER", "adam"], "'SGD' or 'AdamW'"),
        (["MODEL.ROI_HEADS.NUM_CLASSES", 3], "is 3, but the training data has 1"),
        (["MODEL.RETINANET.NUM_CLASSES", 3], "is 3, but the training data has 1"),
        (["MODEL.DEVICE", "cuda:63"], "MODEL.DEVICE cpu"),
        (["MODEL.WEIGHTS", "missing.pth"], "no weights file missing.pth"),
        (["MODEL.BACKBONE.NAME", "typo"], "typo"),
        (["MODEL.MASK_ON", True], "has no masks"),
        (["--eval-only"], "needs weights"),
    ],
)
def test_a_mistake_stops_the_run_before_it_writes(options, message, chips, tmp_path):
    with pytest.raises(SystemExit, match=message):
        train(chips, tmp_path / "run", *options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "holds another run"),
        (["--resume", "SOLVER.BASE_LR", 0.1], "has SOLVER.BASE_LR 0.002"),
        (["--eval-only", "MODEL.AFBIFPN.NUM_REPEATS", 2], "unloaded"),
        (["--eval-only", "MODEL.AFBIFPN.ATTENTION.ENABLED", False], "also has"),
    ],
)
def test_a_finished_run_is_protected(options, message, chips, finished_run):
    with pytest.raises(SystemExit, match=message):
        train(chips, finished_run, *options)


def test_a_running_run_is_protected(tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(UserError, match="Another run"):
        RunFolder(tmp_path).locked().__enter__()


def test_a_damaged_image_is_named_before_training(chips, tmp_path):
    image = shutil.copytree(chips, tmp_path / "chips") / "val/val_0003.png"
    image.write_bytes(image.read_bytes()[:500])
    with pytest.raises(SystemExit, match=r"val_0003\.png is damaged"):
        train(tmp_path / "chips", tmp_path / "run")


def test_divergence_says_what_to_change(chips, tmp_path):
    with pytest.raises(SystemExit, match=r"Lower SOLVER\.BASE_LR"):
        train(chips, tmp_path, "SOLVER.BASE_LR", 1e12)


def test_compare(chips, finished_run, tmp_path, capsys):
    for seed in (1, 2):
        train(chips, tmp_path / f"untrained_seed{seed}", "SEED", seed, "SOLVER.MAX_ITER", 1)
    capsys.readouterr()
    command("compare", tmp_path, finished_run, "--figure", tmp_path / "figure.png")
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in capsys.readouterr().out.splitlines()
    ]
    untrained, trained = rows[4:6]
    expected = read_json(finished_run / "inference/scores.json")["chips:val"]["bbox"]["AP"]
    assert (untrained[:2], trained[:3]) == (["untrained", "2"], ["run", "1", f"{expected:.1f}"])
    assert "±" in untrained[2]
    assert trained[-1] == "better"
    assert Image.open(tmp_path / "figure.png").width == 3 * 404


def test_no_threshold_is_chosen_on_training_images(chips, finished_run, tmp_path):
    start = ["MODEL.WEIGHTS", finished_run / "model.safetensors", "SOLVER.MAX_ITER", 1]
    train(chips, tmp_path, *start, "DATASETS.TRAIN", f"{chips}:train,{chips}:val")
    seen, held_out = (
        read_weights(f / "model.safetensors").threshold for f in (tmp_path, finished_run)
    )
    assert seen == 0.5 != held_out
