# Order 2 against order 1 in continuous time, on Navier-Stokes. Order 1 also gets the time of order 2's longer search.
settings:
  all: recipe=imooe model=continuous data.only=[navier_stokes] train.optimiser=muon train.steps=10000000
  smoke: train.steps=24
vary:
  layer:
    order 1:
      all: model.forecaster.order=1 model.backbone.order=1 model.backbone.norm=false train.minutes=30
      laptop: train.minutes=1
    order 2:
      all: model.forecaster.order=2 train.minutes=25
      laptop: train.minutes=0.3 model.forecaster.effort=0.3
metrics: [nmse]
