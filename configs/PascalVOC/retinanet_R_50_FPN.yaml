_BASE_: retinanet_R_50_SE_FPN.yaml
MODEL:
  BACKBONE:
    NAME: build_retinanet_resnet_fpn_backbone
