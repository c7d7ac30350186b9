# iMOOE against its rivals on the ocean data. Alone, it runs on shallow water.
settings:
  all: recipe=imooe train.steps=16000
  smoke: train.steps=24
  laptop: train.steps=1000
vary:
  family:
    shallow_water: data.only=[shallow_water]
  model:
    GEPS: model=geps
    DPOT: model=dpot
    VCNeF: model=single backbone=vcnef
    DyAd: model=dyad
    CAPE: model=cape
    iMOOE: backbone=fno
metrics: [nmse, frmse]
