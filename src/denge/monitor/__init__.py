"""watch(): the probe and the rules, over a run of training."""
