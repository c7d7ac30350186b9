# iMOOE against the six systems that its paper compares it with, with the same steps and batches.
settings:
  all: recipe=imooe train.steps=16000
  smoke: train.steps=24
  laptop: train.steps=1000
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction]
    navier_stokes: data.only=[navier_stokes] +data.families.navier_stokes.solver.amplitude=0.7071
    burgers: data.only=[burgers]
    shallow_water: data.only=[shallow_water]
    heat: data.only=[heat]
  model:
    CoDA: model=coda
    CAPE: model=cape
    CNO:
      all: model=single backbone=cno model.width=16
      smoke: model.width=4
    DPOT: model=dpot
    VCNeF: model=single backbone=vcnef
    GEPS: model=geps
    iMOOE: backbone=fno
metrics: [nmse, frmse]
