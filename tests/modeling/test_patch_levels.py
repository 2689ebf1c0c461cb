import pytest

from c_afbifpn.data import load_dataset
from c_afbifpn.data.loader import TrainBatches

from ..support import C_AFBIFPN, RETINAGATE, small_config


@pytest.mark.parametrize(
    ("config", "side", "widest"),
    [(RETINAGATE, 256, 768), (RETINAGATE, 512, 512), (C_AFBIFPN, 256, 256)],
)
def test_retinanets_p7_meets_cells_that_touch_no_border(config, side, widest, chips):
    cfg = small_config(config, "INPUT.PATCH.SIZE", side, "SOLVER.IMS_PER_BATCH", 4, "SEED", 0)
    batches = TrainBatches(cfg, load_dataset(f"{chips}:train").records)
    sides = [batches(i)[0]["image"].shape[1] for i in range(4)]
    assert sides == [side, side, side, widest]
