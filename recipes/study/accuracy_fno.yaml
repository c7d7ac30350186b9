# A plain FNO for about as long as study=accuracy takes, with Muon and the symmetries too.
settings: recipe=compact backbone=fno model.basis=fourier model.modes=${by_size:8,16} model.derivatives=none
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction] train.scored_only=true
    navier_stokes: >-
      data.only=[navier_stokes] train.steps=${by_size:24,2000,8000} train.scored_only=true train.noise=0
      train.rollout=${by_size:2,8} train.rollout_start=0.75 train.batch.environments=4 objective.frequency=0
      model.width=32 model.modes=${by_size:8,16,20} model.window=4
    burgers: >-
      data.only=[burgers] train.steps=${by_size:24,4200,22000} train.scored_only=true train.noise=0
      train.learning_rate=3e-3 model.width=32 model.backbone.layers=4 model.window=4
    shallow_water: >-
      data.only=[shallow_water] train.steps=${by_size:24,2000,8000} train.noise=1.5e-3 train.rollout_start=0.8
      model.width=16 model.window=3
    heat: data.only=[heat] train.steps=${by_size:24,2000,9000} train.noise=0.05 model.window=1
seeds: 0
metrics: [nmse, vrmse]
