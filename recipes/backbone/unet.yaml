# @package model.backbone
# A U-Net, on grids.
_target_: framework.operators.unet.UNet
levels: ${by_size:1,2,3}
