# Detectron2's rotated heads on SSDD's rotated boxes. A box's width is its longer side.
_BASE_: Base-SSDD.yaml
MODEL:
  ANCHOR_GENERATOR:
    NAME: RotatedAnchorGenerator
    ASPECT_RATIOS: [[0.4]]
    ANGLES: [[-75, -45, -15, 15, 45, 75]]
  PROPOSAL_GENERATOR:
    NAME: NearRRPN
  RPN:
    BBOX_REG_WEIGHTS: [1.0, 1.0, 1.0, 1.0, 1.0]
    IOU_THRESHOLDS: [0.3, 0.6]
  ROI_HEADS:
    NAME: RROIHeads
    NMS_THRESH_TEST: 0.2
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIAlignRotated
    BBOX_REG_WEIGHTS: [10.0, 10.0, 5.0, 5.0, 5.0]
    BBOX_REG_LOSS_TYPE: smooth_l1
    BBOX_REG_LOSS_WEIGHT: 1.0
