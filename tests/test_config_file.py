import pytest
from detectron2.config import get_cfg

from benchmarks.networks import STOCK
from c_afbifpn.config_file import load_config
from c_afbifpn.config_text import flatten
from c_afbifpn.errors import UserError


@pytest.mark.parametrize("path", sorted(STOCK.parent.glob("[CM]*/*.yaml")), ids=lambda p: p.stem)
def test_detectron2s_configs_read_as_detectron2_reads_them(path):
    stock = get_cfg()
    stock.merge_from_file(str(path))
    ours = dict(flatten(load_config(path)))
    different = {key for key, value in flatten(stock) if ours[key] != value}
    assert different <= {"MODEL.DEVICE", "DATALOADER.FILTER_EMPTY_ANNOTATIONS"}


@pytest.mark.parametrize(
    "text", ["a_b", '("a_b",)', "(a_b,)", "[a_b]", "['a_b']", '("a_b")', "(a_b)"]
)
def test_a_list_of_names_as_shells_deliver_it(text):
    assert load_config("Base-RCNN.yaml", ["DATASETS.TEST", text]).DATASETS.TEST == ("a_b",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(encoding, tmp_path):
    text = "_BASE_: SSDD\\ship_lite.yaml\r\nSOLVER:\r\n  BASE_LR: 1e-3\r\nOUTPUT_DIR: 2027"
    (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
    cfg = load_config(tmp_path / "a.yaml")
    assert (cfg.SOLVER.BASE_LR, cfg.MODEL.RESNETS.DEPTH, cfg.OUTPUT_DIR) == (0.001, 18, "2027")


@pytest.mark.parametrize(
    "text",
    [
        "SEED: !!python/object/apply:os.mkdir [ran]",
        "SEED: !!python/object/apply:eval [\"__import__('os').mkdir('ran')\"]",
        "SEED: \"__import__('os').mkdir('ran')\"",
        "_BASE_: a.yaml",
        "SEED: &a [*a]",
        "- 1",
    ],
)
def test_a_config_runs_nothing_and_always_ends(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=r"a\.yaml"):
        load_config("a.yaml")
    assert not (tmp_path / "ran").exists()


def test_a_config_from_detectron2s_main_branch_opens(tmp_path):
    text = """
    FLOAT32_PRECISION: ''
    DATALOADER: {REPEAT_SQRT: true}
    SOLVER: {BASE_LR: 0.5, BASE_LR_END: 0.0, NUM_DECAYS: 3, RESCALE_INTERVAL: false}
    MODEL:
      ROI_BOX_HEAD:
        {USE_FED_LOSS: false, USE_SIGMOID_CE: false, FED_LOSS_NUM_CLASSES: 50,
         FED_LOSS_FREQ_WEIGHT_POWER: 0.5}
    """
    (tmp_path / "a.yaml").write_text(text)
    assert load_config(tmp_path / "a.yaml").SOLVER.BASE_LR == 0.5
    if "USE_SIGMOID_CE" not in get_cfg().MODEL.ROI_BOX_HEAD:
        with pytest.raises(UserError, match="main branch"):
            load_config(tmp_path / "a.yaml", ["MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE", "True"])
