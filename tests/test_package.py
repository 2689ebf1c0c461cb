import subprocess
import sys

from .support import ROOT


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd=ROOT)


def test_the_import_registers_with_detectron2():
    script = (
        "import c_afbifpn; from detectron2 import data, modeling;"
        "print('ssdd_test' in data.DatasetCatalog, 'ShipDetector' in modeling.META_ARCH_REGISTRY)"
    )
    assert python("-c", script).stdout.split() == ["True", "True"]


def test_without_detectron2_training_says_how_to_get_it():
    done = python("-S", "train_net.py")
    assert (done.stderr.count("\n"), "conda-forge" in done.stderr) == (1, True)


def test_a_pytorch_without_torchscript_is_named_and_detection_works():
    script = (
        "import torch; del torch.jit.script; import c_afbifpn, numpy, runpy;"
        "print(len(c_afbifpn.Detector(device='cpu')(numpy.ones((9, 9)))));"
        "runpy.run_path('train_net.py', run_name='__main__')"
    )
    done = python("-c", script)
    assert (done.stdout, done.stderr.count("\n"), "torch<2.16" in done.stderr) == ("0\n", 1, True)
