"""A few steps of training, under torch.compile and on the hlow device, against eager's losses."""

from __future__ import annotations

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

import hlow
from hlow.suite import _models
from hlow.suite._case import Cases, Figures, Setup, require

_STEPS = 4


def _losses(model: _models.Model, device: torch.device, compiles: bool, autocasts: bool) -> Tensor:
    module, (x, *_) = _models.moved(model, device, torch.float32)
    optimizer = torch.optim.AdamW(module.train().parameters(), lr=1e-5)

    def loss_of(x: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, autocasts):
            logits = module(x).flatten(0, -2)
        return F.cross_entropy(logits.float(), torch.arange(len(logits), device=device) % 1000)

    forward = torch.compile(loss_of, backend="hlow", dynamic=False) if compiles else loss_of
    losses = []
    for _ in range(_STEPS):
        loss = forward(x)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        hlow.sync()
        losses.append(loss.item())
    return torch.tensor(losses)


def _follows_eager(name: str, way: str, autocasts: bool, setup: Setup) -> Figures:
    torch.compiler.reset()
    model = _models.build(name, 4, setup.small)
    eagers = _losses(model, setup.device, False, autocasts)
    device = hlow.device() if way == "device" else setup.device
    ours = _losses(model, device, way == "compile", autocasts)
    error = float((ours - eagers).abs().max() / (eagers[0] - eagers[-1]))
    # As a share of how far eager's loss falls. A wrong or missing gradient is off by most of that.
    require(
        0 <= error < (0.2 if autocasts else 0.05), f"the losses are {ours}, and eager's {eagers}"
    )
    return {"error": error}


def cases() -> Cases:
    return {
        f"{name} {way}{' autocast' * autocasts}": functools.partial(
            _follows_eager, name, way, autocasts
        )
        for way in ("compile", "device")
        for name in ("resnet18", "distilgpt2")
        for autocasts in (False, True)
    }
