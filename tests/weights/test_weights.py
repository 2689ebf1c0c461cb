import io
import os
import pickle
import socket
import subprocess
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import torchvision
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

from c_afbifpn import Detector, model_zoo
from c_afbifpn.config_file import load_config
from c_afbifpn.data import read_image
from c_afbifpn.errors import UserError
from c_afbifpn.inference.sources import fetch
from c_afbifpn.weights import load_weights, read_weights, write_shared

from ..support import C_AFBIFPN, DEMO, command, small_config, train_command

LITE = "SSDD/ship_lite.yaml"
MSRA = ["INPUT.FORMAT", "BGR", "MODEL.PIXEL_STD", [1, 1, 1]]
MSRA += ["MODEL.PIXEL_MEAN", [103.53, 116.28, 123.675]]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("c_afbifpn.weights.stock.cache_folder", lambda: tmp_path)


@pytest.mark.parametrize(("name", "depth"), [(C_AFBIFPN, 50), (LITE, 18)])
@pytest.mark.parametrize("stock_loader", [False, True])
def test_imagenet_weights_give_the_source_models_features(name, depth, stock_loader):
    cfg = load_config(name, ["MODEL.DEVICE", "cpu"])
    try:
        path = fetch(cfg.MODEL.WEIGHTS)
    except UserError as error:
        pytest.skip(str(error))
    source = getattr(torchvision.models, f"resnet{depth}")().eval()
    source.load_state_dict(safetensors.torch.load_file(path))
    model = build_model(cfg).eval()
    if stock_loader:
        DetectionCheckpointer(model).load(cfg.MODEL.WEIGHTS)
    else:
        load_weights(model, cfg, read_weights(cfg.MODEL.WEIGHTS), whole=False)
    image = torch.randint(256, (3, 64, 96)).float()
    x = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(image / 255)
    with torch.no_grad():
        features = model.backbone.bottom_up(model.preprocess_image([{"image": image}]).tensor)
        x = source.maxpool(source.relu(source.bn1(source.conv1(x[None]))))
        for i, feature in enumerate(features.values(), 1):
            x = getattr(source, f"layer{i}")(x)
            torch.testing.assert_close(feature, x, rtol=1e-3, atol=1e-4)


def test_no_network_is_one_sentence(chips, tmp_path):
    with socket.socket() as unused:  # bound and not listening, so it refuses every connection
        unused.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{unused.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path),
        }
        words = train_command(chips, tmp_path / "run", config=LITE)
        done = subprocess.run(words, env=os.environ | hub, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: Could not download hf://timm/resnet18")
    assert "Traceback" not in done.stderr


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("name", ["a.pkl", "a.pth"])
def test_weights_run_nothing(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open(name, "wb") as file:
        (pickle.dump if name == "a.pkl" else torch.save)({"model": {"w": Trap()}}, file)
    with pytest.raises(UserError, match="would run code"):
        read_weights(name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_zoo_pickle_loads_only_with_its_own_pixel_format(protocol, tmp_path):
    cfg = small_config(C_AFBIFPN, *MSRA)
    state = build_model(cfg).state_dict()
    content = {
        "model": {k: v.numpy() for k, v in state.items()},
        "__author__": "Detectron2 Model Zoo",
    }
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    model, weights = build_model(cfg), read_weights(tmp_path / "a.pkl")
    load_weights(model, cfg, weights, whole=True)
    torch.testing.assert_close(model.state_dict(), state)
    with pytest.raises(UserError, match=r'INPUT\.FORMAT "BGR"'):
        load_weights(model, small_config(C_AFBIFPN), weights, whole=False)


def test_a_caffe2_backbone_is_renamed(tmp_path):
    cfg = small_config(C_AFBIFPN, *MSRA)
    model, blobs = build_model(cfg), {}
    for key, tensor in model.backbone.bottom_up.state_dict().items():
        name = key.replace("stem.conv1.norm", "res_conv1_bn").replace("stem.conv1", "conv1.")
        for ours, theirs in [
            (".conv1", "_branch2a"),
            (".conv2", "_branch2b"),
            (".shortcut", "_branch1"),
        ]:
            name = name.replace(ours, theirs)
        name = name.replace(".norm", "_bn").replace("bn.weight", "bn_s").replace(".bias", "_b")
        if "running" not in name:
            blobs[name.replace("..", ".").replace(".weight", "_w").replace(".", "_")] = (
                tensor.numpy() + 1
            )
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(blobs, 2))
    expected = model.backbone.bottom_up.res3[0].conv2.norm.bias + 1
    load_weights(model, cfg, read_weights(tmp_path / "a.pkl"), whole=False)
    assert model.backbone.bottom_up.res3[0].conv2.norm.bias.equal(expected)


def test_weights_of_another_depth_or_other_anchors_are_refused(finished_run):
    weights = read_weights(finished_run / "model.safetensors")
    deeper = load_config(DEMO, ["MODEL.RESNETS.DEPTH", 34])
    with pytest.raises(UserError, match="does not fit this ResNet-34"):
        load_weights(build_model(deeper), deeper, weights, whole=False)
    other = load_config(DEMO, ["MODEL.ANCHOR_GENERATOR.SIZES", [[9], [18], [36], [72]]])
    with pytest.raises(UserError, match=r"ANCHOR_GENERATOR\.SIZES"):
        load_weights(build_model(other), other, weights, whole=True)


def test_weights_load_however_the_config_would_start_them(finished_run):
    weights = read_weights(finished_run / "model.safetensors")
    assert not weights.config().MODEL.AFBIFPN.CFE.ZERO_START
    cfg = load_config(DEMO, ["MODEL.AFBIFPN.CFE.ZERO_START", "True"])
    model = build_model(cfg)
    load_weights(model, cfg, weights, whole=True)
    torch.testing.assert_close(model.state_dict(), weights.state, check_dtype=False)


def test_a_shared_model_keeps_everything(finished_run, tmp_path, monkeypatch):
    weights = read_weights(finished_run / "model.safetensors")
    weights = replace(weights, classes=['a "b" 船'], threshold=0.25)
    write_shared(weights, tmp_path / "a.safetensors")
    assert read_weights(tmp_path / "a.safetensors").header() == weights.header()
    monkeypatch.setattr("c_afbifpn.inference.description.FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="newer c_afbifpn"):
        read_weights(tmp_path / "a.safetensors")


def test_default_predictor_runs_the_zoo_and_converted_models(chips, tmp_path):
    image = read_image(chips / "val/val_0000.png").repeat(3, 2)
    expected = Detector(LITE, threshold=0.01, device="cpu")(image)
    command("export", "--model", LITE, "--output", tmp_path / "a.pth")
    assert len(expected)
    for cfg in (model_zoo.get_config(LITE, trained=True), load_config(tmp_path / "a.yaml")):
        cfg.MODEL.DEVICE = "cpu"
        found = DefaultPredictor(cfg)(image)["instances"]
        assert found.pred_boxes.tensor.numpy() == pytest.approx(expected.boxes, abs=0.01)


def test_the_zoo_says_how_to_train_what_it_lacks():
    with pytest.raises(UserError, match=f"train_net.py --config-file {C_AFBIFPN}"):
        model_zoo.get(C_AFBIFPN, trained=True)
    with pytest.raises(UserError, match=f"mean {LITE}"):
        model_zoo.get_config("SSDD/shiplite.yaml")


def test_an_https_url_is_downloaded_once_and_whole(finished_run, tmp_path, monkeypatch):
    content, requests = (finished_run / "model.safetensors").read_bytes(), []

    class Reply(io.BytesIO):
        length = 0

    def serve(url, timeout):
        requests.append(url)
        reply = Reply(content)
        reply.length = 9 if len(requests) == 1 else 0  # bytes that were promised and never came
        return reply

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("c_afbifpn.inference.sources.urlopen", serve)
    url = "https://models.invalid/model.safetensors?token=secret"
    with pytest.raises(UserError, match=r"model\.safetensors \(the download was cut short"):
        read_weights(url)
    assert read_weights(url).classes == read_weights(url).classes == ["ship"]
    assert len(requests) == 2
