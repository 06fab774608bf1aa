"""`denge.watch` as a callback for Transformers' `Trainer`."""

from typing import Any

from denge._extras import needs_extra
from denge.integrations.adapter import Adapter

with needs_extra("transformers"):
    from transformers import TrainerCallback


class DengeCallback(Adapter, TrainerCallback):
    """Watches `trainer.train`. The curves have a point for every `logging_steps` and every evaluation."""

    _training = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin(kwargs["model"], kwargs["optimizer"])
        self._training = True

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._training:  # and not a later trainer.evaluate(), which may be of other data or weights
            self._log(train_loss=kwargs["logs"].get("loss"), val_loss=kwargs["logs"].get("eval_loss"))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training = False
        self._end()

    def __enter__(self) -> "DengeCallback":
        """The `Trainer` does not tell callbacks of a crash. A `with` block round `train()` does."""
        return self

    def __exit__(self, *exception: object) -> None:
        if self._training:
            self.on_train_end(None, None, None)
