# The equations and nothing more: no convolution after a node, and S x S regions.
_BASE_: Base-SSDD.yaml
MODEL:
  AFBIFPN:
    NODE_CONV: False
    ATTENTION:
      NUM_REGIONS: 8
      PRE_NORM: False
      RESIDUAL: False
      OWN_REGION: False
