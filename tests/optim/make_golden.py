"""Writes tests/data/optimizers.safetensors: six steps of each of PyTorch's optimizers."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import optim

STEPS = 6


class Lamb(optim.Optimizer):
    """Algorithm 2 of You et al. (2019), which PyTorch lacks."""

    def __init__(self, parameters, lr, weight_decay):
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        group = self.param_groups[0]
        for w in group["params"]:
            t, m, v = self.state[w].get("moments", (0, 0, 0))
            t, m, v = t + 1, 0.9 * m + 0.1 * w.grad, 0.999 * v + 0.001 * w.grad**2
            self.state[w]["moments"] = t, m, v
            change = m / (1 - 0.9**t) / ((v / (1 - 0.999**t)).sqrt() + 1e-6)
            change += group["weight_decay"] * w
            trust = w.norm() / change.norm() if w.norm() > 0 and change.norm() > 0 else 1
            w -= group["lr"] * trust * change


def train(make, clip=None, schedule=None):
    w = torch.linspace(-1, 1.5, 19, dtype=torch.float32).double().requires_grad_()
    b = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimizer = make([w, b])
    scheduler = schedule(optimizer) if schedule else None
    for step in range(STEPS):
        optimizer.zero_grad()
        (torch.sin(w * (step + 1) + b) * w).sum().backward()
        if clip:
            clip([w, b])
        optimizer.step()
        if scheduler:
            scheduler.step()
    return w.detach().float(), b.detach().float()


def sgd(parameters):
    return optim.SGD(parameters, 0.05)


def groups(p):
    return optim.AdamW([{"params": p[:1]}, {"params": p[1:], "lr": 0.01, "weight_decay": 0}], 0.05)


def warm_then_linear(optimizer):
    return optim.lr_scheduler.LambdaLR(optimizer, lambda t: min((t + 1) / 2, max(5 - t, 0) / 3))


CASES = {
    "sgd": train(sgd),
    "momentum": train(lambda p: optim.SGD(p, 0.05, momentum=0.9, weight_decay=0.1)),
    "nesterov": train(lambda p: optim.SGD(p, 0.05, momentum=0.9, nesterov=True)),
    "adam": train(optim.Adam),
    "adam_tuned": train(lambda p: optim.Adam(p, 0.05, (0.8, 0.9), 0.01, 0.1)),
    "adamw": train(lambda p: optim.AdamW(p, 0.05)),
    "rmsprop": train(optim.RMSprop),
    "rmsprop_tuned": train(lambda p: optim.RMSprop(p, 0.01, 0.9, 0.01, 0.1, 0.5, True)),
    "adagrad": train(optim.Adagrad),
    "adagrad_tuned": train(lambda p: optim.Adagrad(p, 0.05, 0.2, 0.1, 0.5)),
    "lamb": train(lambda p: Lamb(p, 0.05, 0.1)),
    "groups": train(groups),
    "clip_norm": train(sgd, clip=lambda p: torch.nn.utils.clip_grad_norm_(p, 8)),
    "clip_value": train(sgd, clip=lambda p: torch.nn.utils.clip_grad_value_(p, 0.7)),
    "cosine": train(sgd, schedule=lambda o: optim.lr_scheduler.CosineAnnealingLR(o, 6, 0.01)),
    "linear": train(sgd, schedule=warm_then_linear),
    "exponential": train(sgd, schedule=lambda o: optim.lr_scheduler.StepLR(o, 2, 0.5)),
}

tensors = {"start": torch.linspace(-1, 1.5, 19)}
for name, (w, b) in CASES.items():
    tensors |= {f"{name}.w": w, f"{name}.b": b}
save_file(tensors, Path(__file__).parents[1] / "data" / "optimizers.safetensors")
