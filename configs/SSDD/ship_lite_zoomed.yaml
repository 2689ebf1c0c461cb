# ship_lite on images enlarged twice, for a GPU. It takes four times the work, and fits tighter boxes.
_BASE_: ship_lite.yaml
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
  ROI_BOX_HEAD:
    FC_DIM: 192
INPUT:
  PATCH:
    SIZE: 276
SOLVER:
  IMS_PER_BATCH: 20
  BASE_LR: 0.002
  RESNET_LR_FACTOR: 0.25
  MAX_ITER: 3200
