# Train on Darcy flow at one resolution, and test from half of it to twice.
settings: recipe=darcy
vary:
  model:
    FNO: backbone=fno
    HO-FNO: backbone=ho_fno
tests:
  0.5×: data.resolution=${by_size:8,16,100}
  1×:
  1.5×: data.resolution=${by_size:24,48,300}
  2×: data.resolution=${by_size:32,64,400}
metrics: [nrmse, vrmse]
figure: lines
