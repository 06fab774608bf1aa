"""Groups of rules that many faults trip together."""

SLOW_LEARNING = ("no-update", "update-lost", "gradient-clipped", "update-size", "underfitting")
BLOW_UP = ("loss-spike", "diverging", "non-finite")
WRONG_GRADIENT = ("no-gradient", "exploding-gradient", "vanishing-gradient")
WRONG_SIZE = ("exploding-signal", "vanishing-signal", "collapsed-signal")
AFTER_A_BROKEN_SIGNAL = (*WRONG_GRADIENT, "first-loss", "batchnorm-stale", *SLOW_LEARNING)
BROKEN_SIGNAL = ("dead-units", "saturated-units", "attention-saturated", *WRONG_SIZE, *AFTER_A_BROKEN_SIGNAL)
