# The mixture against FNO, U-Net and UNO, with the same steps and batches.
settings: recipe=imooe train.steps=${by_size:24,1000,16000}
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction]
    navier_stokes: data.only=[navier_stokes]
    burgers: data.only=[burgers]
    shallow_water: data.only=[shallow_water]
    heat: data.only=[heat]
  model:
    FNO: model=single backbone=fno
    U-Net: model=single backbone=unet
    UNO: model=single backbone=uno
    iMOOE: backbone=fno
    opmix:
metrics: [nmse, frmse, vrmse]
