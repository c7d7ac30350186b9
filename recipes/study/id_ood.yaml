# The error in distribution against that out of it, over several budgets.
settings: recipe=imooe train.steps=${by_size:24,1000,16000}
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction]
  model:
    FNO: model=single backbone=fno
    iMOOE: backbone=fno
  steps:
    0.25×: train.steps=${by_size:6,250,4000}
    0.5×: train.steps=${by_size:12,500,8000}
    1×:
  learning rate:
    1e-3: train.learning_rate=1e-3
    4e-3: train.learning_rate=4e-3
metrics: [nmse, frmse]
figure: id_ood
