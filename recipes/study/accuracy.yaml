# The compact model on each planar family alone. With size=paper, on the paper's data.
settings: recipe=compact
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction] train.scored_only=true
    navier_stokes: >-
      data.only=[navier_stokes] train.steps=${by_size:24,2000,8000} train.scored_only=true train.noise=0
      train.rollout=${by_size:2,8} train.rollout_start=0.75 train.batch.environments=4 objective.frequency=0
      model.width=32 model.modes=${by_size:8,16,20} model.window=4 model.potentials=true
      model.backbone.layers=4 model.backbone.norm=true model.backbone.kernel=both
    burgers: >-
      data.only=[burgers] train.steps=${by_size:24,4200,14000} train.scored_only=true train.noise=0
      train.rollout=${by_size:2,5} train.rollout_start=0.8 train.learning_rate=5e-3 objective.frequency=0
      model.width=32 model.modes=${by_size:8,24,48} model.window=5 model.backbone.layers=5 model.backbone.norm=true
    shallow_water: >-
      data.only=[shallow_water] train.steps=${by_size:24,2000,8000} train.noise=1.5e-3 train.rollout_start=0.8
      model.width=16 model.modes=${by_size:8,24,48} model.window=3
    heat: >-
      data.only=[heat] train.steps=${by_size:24,2000,9000} train.noise=0.05
      model.window=1 model.derivatives=none model.backbone.norm=true
seeds: 0
metrics: [nmse, vrmse]
