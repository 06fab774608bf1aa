"""Training scripts that `denge run` is scored on."""
