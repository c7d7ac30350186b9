# Backbones on a mesh, alone and in the mixture.
settings: recipe=airfoil_plume
vary:
  backbone:
    VCNeF: backbone=vcnef
    Geo-FNO: backbone=geofno
    OFormer: backbone=oformer
    eigenbasis: backbone=spectral
  method:
    alone: model=single
    iMOOE: model=imooe
metrics: [nmse, vrmse]
