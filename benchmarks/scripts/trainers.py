"""Mistakes in scripts that leave the loop to Lightning or to Transformers' Trainer."""

import logging
import tempfile

import lightning
import torch
import torch.nn.functional as F
import transformers
from population import digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from scripts.parts import Runs, mlp, text

RUNS = Runs()
expect = RUNS.expect
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
transformers.logging.set_verbosity_error()


def with_lightning(network, *, interval="epoch", sort=False, **options):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network

        def training_step(self, batch, _):
            return F.cross_entropy(self.network(batch[0]), batch[1])

        def validation_step(self, batch, _):
            self.log("val_loss", self.training_step(batch, _))

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.03, momentum=0.9)
            schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.2)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": interval}}

    x, y, x_val, y_val = digits()
    train = DataLoader(TensorDataset(x[y.argsort()], y[y.argsort()]), 50, shuffle=not sort)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=8, accelerator="cpu", logger=False, **quiet, **options)
    trainer.fit(Module(), train, DataLoader(TensorDataset(x_val, y_val), 100))


def with_the_trainer(*, shifted=False, **options):
    x, y, _, _ = text()
    sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "n_positions": 32, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=96, **sizes))
    rows = [{"input_ids": a, "labels": b if shifted else a} for a, b in zip(x[:1000], y[:1000], strict=True)]
    settings = {
        "learning_rate": 3e-3,
        "warmup_steps": 10,
        "eval_strategy": "steps",
        "eval_steps": 20,
    } | options
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, max_steps=120, use_cpu=True, save_strategy="no", disable_tqdm=True, **settings
        )
        transformers.Trainer(model, arguments, train_dataset=rows[32:], eval_dataset=rows[:32]).train()


@expect("schedule-ended")
def lightning_steps_an_epoch_schedule_every_batch(fixed):
    with_lightning(mlp(), interval="epoch" if fixed else "step")


@expect("gradient-clipped")
def lightning_clips_to_next_to_nothing(fixed):
    with_lightning(mlp(), gradient_clip_val=1.0 if fixed else 1e-4)


@expect("unshuffled-data")
def lightning_on_sorted_data(fixed):
    with_lightning(mlp(), sort=not fixed, accumulate_grad_batches=2)


@expect("double-softmax")
def lightning_with_a_softmax_on_top(fixed):
    with_lightning(nn.Sequential(mlp(), nn.Identity() if fixed else nn.Softmax(1)))


@expect("label-shift")
def trainer_given_shifted_labels(fixed):
    with_the_trainer(shifted=not fixed)


@expect("update-size")
def trainer_at_next_to_no_rate(fixed):
    with_the_trainer(learning_rate=3e-3 if fixed else 1e-7, gradient_accumulation_steps=2)
