# A quarter to four times the training trajectories.
settings: recipe=imooe train.steps=${by_size:24,1000,16000}
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction]
  model:
    FNO: model=single backbone=fno
    iMOOE: backbone=fno
  trajectories:
    0.25×: data.generation.train.trajectories=${by_size:1,2,16}
    0.5×: data.generation.train.trajectories=${by_size:2,4,32}
    1×: data.generation.train.trajectories=${by_size:4,8,64}
    2×: data.generation.train.trajectories=${by_size:8,16,128}
    4×: data.generation.train.trajectories=${by_size:16,32,256}
metrics: [nmse, frmse]
figure: lines
