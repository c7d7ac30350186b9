"""Your own training loop: train a model further with a DataLoader, save it, and score it like any other."""

import torch
from torch.utils.data import DataLoader

import opmix

DATASET = "data/smoke/burgers"  # which the first launch generates
STEPS = 3  # frames predicted in a row

start = opmix.launch("recipe=imooe", "size=smoke", "cluster=local", "data.only=[burgers]", "run_dir=runs/own-loop")
model = opmix.load(start).train()
windows = opmix.Windows(DATASET, "train", given=3, steps=STEPS)
optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)

for epoch in range(10):
    losses = []
    for batch in DataLoader(windows, batch_size=8, shuffle=True):
        prediction = model.rollout(batch["history"], STEPS, params=batch["params"])
        loss = (prediction - batch["target"]).abs().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    print(f"epoch {epoch}: mean absolute error {sum(losses) / len(losses):.4f}")

opmix.save(model, "runs/own-loop-model")
scored = opmix.launch("recipe=evaluate", "cluster=local", "checkpoint=runs/own-loop-model", f"dataset={DATASET}")
for name, run in (("before", start), ("after", scored)):
    print(f"VRMSE {name}: {run.metrics['families']['burgers']['id']['vrmse']:.4f}")
