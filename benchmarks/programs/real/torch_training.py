"""Fit a linear model with PyTorch, averaging the ranks' gradients through MPI."""

import torch
from mpi4py import MPI
from torch import nn

comm = MPI.COMM_WORLD
torch.manual_seed(0)
model = nn.Linear(4, 1)
x = torch.randn(64, 4, generator=torch.Generator().manual_seed(comm.rank))
y = x @ torch.tensor([[1.0], [-2.0], [3.0], [0.5]])

for _ in range(5):
    model.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            comm.Allreduce(MPI.IN_PLACE, parameter.grad.numpy())
            parameter -= 0.1 * parameter.grad / comm.size

if comm.rank == 0:
    print(f"loss {loss.item():.4f}")
