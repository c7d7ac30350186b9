# SFNO against HO-SFNO.
settings: recipe=sfno
vary:
  model:
    SFNO: backbone=fno
    HO-SFNO: backbone=ho_fno
tests:
  one step: evaluate.max_steps=1 evaluate.every=1
  rollout:
metrics: [vrmse, nrmse, nrmse_0_10, nrmse_11_25, nrmse_26_50]
