# Kernels of the eigenvalue against Geo-FNO, on shapes that neither has seen, for the same time.
settings:
  all: recipe=lobed_plates model=single train.steps=10000000 train.minutes=30
  smoke: train.steps=24
  laptop: train.minutes=1
vary:
  model:
    eigenbasis: backbone=smooth
    Geo-FNO: backbone=geofno
seeds: 0
metrics: [vrmse]
