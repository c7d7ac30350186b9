# Whose risks the invariance loss compares.
settings: recipe=imooe train.steps=${by_size:24,1000,16000}
vary:
  family:
    navier_stokes: data.only=[navier_stokes]
    burgers: data.only=[burgers]
  environments:
    parameters: objective.environments=parameters
    steps: objective.environments=steps
    both: objective.environments=both
metrics: [nmse, frmse]
