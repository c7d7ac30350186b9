# iMOOE against four rivals, within the trained horizon and from there to twice as far.
settings:
  all: recipe=imooe train.steps=16000
  smoke: train.steps=24
  laptop: train.steps=1000
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction]
    navier_stokes: data.only=[navier_stokes]
  model:
    CAPE: model=cape
    DPOT: model=dpot
    VCNeF: model=single backbone=vcnef
    GEPS: model=geps
    iMOOE: backbone=fno
tests:
  within:
  beyond: >-
    +data.families.diffusion_reaction.solver.frames=41 +data.families.navier_stokes.solver.frames=61
    evaluate.skip_share=0.5 evaluate.max_steps=60
metrics: [nmse, frmse]
