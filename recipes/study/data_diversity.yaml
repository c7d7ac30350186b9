# The same number of trajectories, from few environments or many.
settings: recipe=imooe train.steps=${by_size:24,1000,16000}
vary:
  family:
    diffusion_reaction: data.only=[diffusion_reaction]
  model:
    FNO: model=single backbone=fno
    iMOOE: backbone=fno
  environments:
    1: data.generation.train.environments=1 data.generation.train.trajectories=${by_size:64,128,1024}
    4: data.generation.train.environments=4 data.generation.train.trajectories=${by_size:16,32,256}
    16: data.generation.train.environments=16 data.generation.train.trajectories=${by_size:4,8,64}
    64: data.generation.train.environments=64 data.generation.train.trajectories=${by_size:1,2,16}
metrics: [nmse, frmse]
figure: lines
