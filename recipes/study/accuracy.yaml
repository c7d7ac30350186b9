# The compact model against a plain FNO with the same training, each family alone. With size=paper, on the paper's data.
settings: recipe=compact
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction] train.scored_only=true
    shallow_water: >-
      data.only=[shallow_water] train.steps=${by_size:24,2000,8000} train.noise=1.5e-3 train.rollout_start=0.8
      model.width=16 model.modes=${by_size:8,24,48} model.window=3
    heat: data.only=[heat] train.steps=${by_size:24,2000,4000}
    burgers: >-
      data.only=[burgers] train.steps=${by_size:24,4200,22000} train.scored_only=true train.noise=0
      train.learning_rate=3e-3 model.width=32 model.backbone.layers=4 model.window=4
  model:
    opmix:
    FNO: backbone=fno model.basis=fourier model.modes=${by_size:8,16} model.derivatives=none
seeds: 0
metrics: [nmse, vrmse]
