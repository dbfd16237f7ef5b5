"""Tries each way into an installed hlow, in a new process. Run it under any release of PyTorch."""

import copy
import io
import os
import sys

import torch

import hlow


def losses(model, device, wrap=lambda module: module):
    model = copy.deepcopy(model).to(device)
    optimizer, forward = torch.optim.AdamW(model.parameters()), wrap(model)
    x, seen = torch.linspace(-1, 1, 32).view(2, 1, 4, 4).to(device), []
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(x).square().mean()
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    return seen


def main():
    os.environ["HLOW_STRICT"] = "1"
    torch.manual_seed(0)
    nn, close = torch.nn, torch.testing.assert_close
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.GELU(), nn.Flatten(), nn.Linear(8, 3))
    x = torch.randn(2, 1, 4, 4)

    # A backward pass comes before the device, which importing hlow has not registered.
    expected = losses(model, "cpu")
    assert not hasattr(torch, "hlow")
    close(hlow.export(model, (x,))(x), model(x).detach())

    def compiled(module):
        return torch.compile(module, backend="hlow", fullgraph=True)

    for device, wrap in [("cpu", compiled), (hlow.device(), lambda m: m), ("hlow", compiled)]:
        close(losses(model, device, wrap), expected, rtol=1e-5, atol=0)

    there = x.to("hlow")
    count = torch.nonzero(there > 0).shape[0]
    assert isinstance(count, torch.SymInt)
    close(there.flatten().topk(count).values.cpu(), x[x > 0].sort(descending=True).values)
    for saved in (x, there):
        torch.save(saved, file := io.BytesIO())
        close(torch.load(io.BytesIO(file.getvalue()), map_location="hlow"), there)
    with torch.autocast("hlow"):
        assert (there @ there).dtype == torch.bfloat16
    assert hlow.check(torch.sin, x).ok
    print(f"hlow {hlow.__version__} works with PyTorch {torch.__version__} on Python {sys.version}")


if __name__ == "__main__":
    main()
