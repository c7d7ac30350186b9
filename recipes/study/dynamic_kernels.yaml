# DSFNO against FNO and HO-FNO, on Navier-Stokes.
settings: model=single
vary:
  family:
    navier_stokes_1e-3: recipe=navier_stokes_1e-3
    navier_stokes_1e-4: recipe=navier_stokes_1e-4
  layer:
    FNO: backbone=fno
    DSFNO: backbone=dsfno
    HO-FNO: backbone=ho_fno
metrics: [nrmse, mse]
