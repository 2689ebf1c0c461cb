_BASE_: Base-ResNet.yaml
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  BACKBONE:
    NAME: build_resnet_afbifpn_backbone
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
  PROPOSAL_GENERATOR:
    NAME: SparseRPN
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 600
    POST_NMS_TOPK_TRAIN: 300
    PRE_NMS_TOPK_TEST: 500
    POST_NMS_TOPK_TEST: 100
  ROI_HEADS:
    NAME: RowROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
    BATCH_SIZE_PER_IMAGE: 128
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
    POOLER_SAMPLING_RATIO: 2
