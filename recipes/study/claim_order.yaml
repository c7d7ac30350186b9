# Whether a layer of order 2 beats one of order 1, on Navier-Stokes and on the sphere.
settings: recipe=imooe model=single train.steps=${by_size:24,1000,16000}
vary:
  family:
    navier_stokes: data.only=[navier_stokes]
    spherical_shallow_water: data.only=[spherical_shallow_water]
  layer:
    order 1: backbone=fno
    order 2: backbone=ho_fno
metrics: [nmse, vrmse]
