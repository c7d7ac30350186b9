# Informer, Moirai-MoE, and iMOOE with Moirai-MoE as its experts. Alone, it runs on the pendulum.
settings: recipe=pendulum
vary:
  model:
    Informer:
      all: model=informer model.width=512 train.learning_rate=1e-4
      smoke: model.width=8
      laptop: model.width=32 train.learning_rate=1e-3
    Moirai-MoE:
      all: model=moirai_moe model.experts=1 objective.invariance=0 model.width=384
      smoke: model.width=8
      laptop: model.width=32
    iMOOE:
      all: model=moirai_moe model.width=384
      smoke: model.width=8
      laptop: model.width=32
metrics: [nmse, mse]
