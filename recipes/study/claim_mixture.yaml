# Whether the mixture, and then its invariance losses, help an FNO out of distribution.
settings: recipe=imooe backbone=fno train.steps=${by_size:24,1000,16000}
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction]
  model:
    FNO: model=single
    mixture: model=mooe
    iMOOE: model=imooe
metrics: [nmse]
