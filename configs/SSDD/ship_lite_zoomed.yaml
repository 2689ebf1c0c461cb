# ship_lite's network on more and larger patches, for a GPU.
_BASE_: ship_lite.yaml
MODEL:
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 48
INPUT:
  PATCH:
    SIZE: 276
    MOSAIC: 0.5
SOLVER:
  IMS_PER_BATCH: 20
  MAX_ITER: 3200
