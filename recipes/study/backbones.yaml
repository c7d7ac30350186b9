# Each backbone alone, in the mixture, and with the invariance losses.
settings: recipe=imooe train.steps=${by_size:24,1000,16000}
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction]
  backbone:
    FNO: backbone=fno
    DeepONet: backbone=deeponet
    VCNeF: backbone=vcnef
    OFormer: backbone=oformer
  method:
    alone: model=single
    mixture: model=mooe
    iMOOE: model=imooe
metrics: [nmse, nmse_spread]
