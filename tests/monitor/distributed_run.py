"""Run by torchrun on two processes. Each rank writes what it saw to a file of its own."""

import contextlib
import json
import logging
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from monitor.loops import network, sgd, steps, validate
from torch import nn
from torch.distributed.fsdp import fully_shard

import denge


def build(kind):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), network())
    if kind == "fsdp":
        for block in (model[1], model):
            fully_shard(block)
    wrapped = nn.parallel.DistributedDataParallel(model) if kind == "ddp" else model
    torch.manual_seed(1 + dist.get_rank())
    return wrapped, sgd(wrapped)


def weights(model):
    state = {name: value for name, value in model.state_dict().items() if "weight" in name or "bias" in name}
    return [getattr(value, "full_tensor", value.clone)().flatten().tolist() for value in state.values()]


def with_and_without(kind, folder):
    ends = []
    for watching in (False, True):
        model, optimizer = build(kind)
        with denge.watch(model, optimizer) if watching else contextlib.nullcontext() as run:
            for _ in range(3):  # never back to training mode
                steps(model, optimizer, run, 7)
                validate(model, run)
        ends.append(weights(model))
    run.report().save(folder / f"{kind}-report-{dist.get_rank()}.json")
    return {"same": ends[0] == ends[1], "report": run.report().to_dict()}


def stop(kind, val_losses):
    model, optimizer = build(kind)
    by_epoch = []
    with denge.watch(model, optimizer, patience=2) as run:
        for val_loss in val_losses:
            steps(model.train(), optimizer, run, 2)
            by_epoch.append(weights(model))
            validate(model, None)
            run.log(val_loss=val_loss)
            if run.should_stop:
                break
    run.restore_best()
    return {"epochs": len(by_epoch), "restored": by_epoch.index(weights(model))}


def main():
    folder = Path(sys.argv[1])
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    logging.getLogger("denge").addHandler(logging.FileHandler(folder / f"log-{rank}.txt"))
    # Alone, rank 0 would stop after five epochs and rank 1 after eight. Their mean is lowest in the fourth.
    own = [[9, 8, 5, 6, 7, 8, 9, 9, 9], [9, 8, 7, 3, 2.9, 2.8, 3, 3, 3]][rank]
    seen = {kind: with_and_without(kind, folder) | stop(kind, own) for kind in ("ddp", "fsdp")}
    seen["one rank validates"] = stop("ddp", own if rank == 0 else [None] * 9)
    (folder / f"seen-{rank}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
