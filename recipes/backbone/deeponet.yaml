# @package model.backbone
# DeepONet: a branch and a trunk network.
_target_: framework.operators.deeponet.DeepONet
layers: ${by_size:2,3,4}
hidden: ${by_size:16,64,256}
sensors: ${by_size:16,64,256}
rank: ${by_size:16,64,128}
