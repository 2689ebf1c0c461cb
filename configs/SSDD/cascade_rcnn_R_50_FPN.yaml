_BASE_: faster_rcnn_R_50_FPN.yaml
MODEL:
  ROI_HEADS:
    NAME: RowCascadeROIHeads
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: True
