# The zoo's small C-AFBiFPN, which enlarges its input twice. docs/ship_lite.md has its run.
_BASE_: ship_lite_unzoomed.yaml
MODEL:
  AFBIFPN:
    ZOOM: 2
    ATTENTION:
      PRE_NORM: True
      RESIDUAL: True
      OWN_REGION: True
  RPN:
    IN_FEATURES: [p1, p2, p3, p4]
  ROI_HEADS:
    IN_FEATURES: [p1, p2, p3, p4]
    BATCH_SIZE_PER_IMAGE: 64
  ROI_BOX_HEAD:
    FC_DIM: 192
INPUT:
  PATCH:
    SIZE: 188
    MOSAIC: 0.75
SOLVER:
  IMS_PER_BATCH: 12
  BASE_LR: 0.002
  RESNET_LR_FACTOR: 0.25
  MAX_ITER: 3400
