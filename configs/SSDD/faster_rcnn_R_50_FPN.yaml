_BASE_: Base-SSDD.yaml
MODEL:
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  FPN:
    NORM: BN  # as the other necks have
