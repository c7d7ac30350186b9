# Whose losses the invariance loss compares.
settings:
  all: recipe=imooe train.steps=16000
  smoke: train.steps=24
  laptop: train.steps=1000
vary:
  family:
    navier_stokes: data.only=[navier_stokes]
    burgers: data.only=[burgers]
  environments:
    parameters: objective.environments=parameters
    steps: objective.environments=steps
    both: objective.environments=both
metrics: [nmse, frmse]
