"""PyTorch's default, He's scale, the lsuv package and `fix`, on the same networks that fail as they come.

Each cell is the accuracy on unseen digits after 300 steps of SGD at a rate of 0.01 with momentum 0.9.
"""

import torch
from lsuv import lsuv_with_singlebatch
from outcomes import accuracy_after_training
from population import OPTIMIZERS, Spec, build, digits
from torch import nn

import denge

NETWORKS = {
    "Dense, 32 ReLU layers": Spec("dense", 0, 32, 64, "relu", 0.0, "none", False),
    "Dense, 32 GELU layers": Spec("dense", 0, 32, 64, "gelu", 0.0, "none", False),
    "Dense, 16 sigmoid layers": Spec("dense", 0, 16, 64, "sigmoid", 0.0, "none", False),
    "Dense, 32 ReLU layers with batch norm": Spec("dense", 0, 32, 64, "relu", 0.0, "batch", False),
    "Convolutional, 32 ReLU layers, no norm": Spec("conv", 0, 32, 16, "relu", 0.0, "none", False),
    "Convolutional, 24 tanh layers, no norm": Spec("conv", 0, 24, 16, "tanh", 0.0, "none", False),
    "`nn.TransformerEncoder`, 24 post-norm blocks": Spec("transformer", 0, 24, 32, "relu", 0.0, "post", True),
}


def as_it_comes(spec: Spec) -> nn.Module:
    model = build(spec)
    if spec.family == "transformer":
        # PyTorch's own encoder, whose blocks start as copies of one.
        model.blocks = nn.TransformerEncoder(model.blocks[0], spec.depth, enable_nested_tensor=False)
    return model


def he(model: nn.Module) -> nn.Module:
    for name, parameter in model.named_parameters():
        if name.endswith("weight") and parameter.dim() > 1:
            nn.init.kaiming_normal_(parameter, nonlinearity="relu")
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)
    return model


def lsuv(model: nn.Module) -> nn.Module:
    lsuv_with_singlebatch(model, digits()[0][:64], verbose=False)
    return model


def fix(model: nn.Module) -> nn.Module:
    batches = list(zip(digits()[0].split(64), digits()[1].split(64), strict=True))
    loss = nn.functional.cross_entropy
    return denge.fix(model, batches, loss=loss, optimizer=OPTIMIZERS["sgd"], progress=False).model


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    print("| Network | Default | He | `lsuv` | `fix` |\n|---|---|---|---|---|")
    for name, spec in NETWORKS.items():
        scores = [
            accuracy_after_training(start(as_it_comes(spec)), "sgd") for start in (lambda m: m, he, lsuv, fix)
        ]
        print(f"| {name} | {' | '.join(f'{score:.0%}' for score in scores)} |", flush=True)


if __name__ == "__main__":
    main()
