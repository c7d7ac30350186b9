# @package model.backbone
# OFormer: Galerkin attention.
_target_: framework.operators.oformer.OFormer
layers: ${by_size:1,2,4}
heads: ${by_size:1,1,2}
