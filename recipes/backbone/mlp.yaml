# @package model.backbone
# A network on each point alone, for ODEs and time series.
_target_: framework.operators.mlp.Mlp
layers: ${by_size:2,4}
