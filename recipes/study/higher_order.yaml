# HO-FNO against FNO, U-Net and UNO, on that paper's smooth families.
settings: model=single
vary:
  family:
    burgers_1d: recipe=burgers_1d
    pdebench_diffusion_reaction: recipe=pdebench_diffusion_reaction
  model:
    U-Net: backbone=unet
    UNO: backbone=uno
    FNO: backbone=fno
    HO-FNO: backbone=ho_fno
tests:
  one step: evaluate.max_steps=1 evaluate.every=1
  rollout:
metrics: [nrmse, mse]
