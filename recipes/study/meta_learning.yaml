# CoDA and GEPS with the mean context, and with contexts fitted to one trajectory of each new environment.
settings:
  all: recipe=imooe train.steps=16000 evaluate.splits=[ood]
  smoke: train.steps=24
  laptop: train.steps=1000
vary:
  family:
    burgers: data.only=[burgers]
    navier_stokes: data.only=[navier_stokes]
  model:
    CoDA: model=coda
    CoDA, few-shot: >-
      model=coda after=CoDA finetune.weights=adapters data.generation.train.ood=true
      data.generation.train.trajectories=1
    GEPS: model=geps
    GEPS, few-shot: >-
      model=geps after=GEPS finetune.weights=adapters data.generation.train.ood=true
      data.generation.train.trajectories=1
    iMOOE:
metrics: [nmse, frmse]
