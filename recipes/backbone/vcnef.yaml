# @package model.backbone
# VCNeF: a conditional neural field.
_target_: framework.operators.vcnef.VCNeF
layers: ${by_size:1,2,4}
heads: ${by_size:1,2,4}
