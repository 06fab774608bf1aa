"""Initialisation, normalisation and regularisation in plain NumPy, one method per file.

Rows are samples, and weights have PyTorch's layout: `(outputs, inputs)` for a dense layer, which
computes `X @ W.T`. No function changes its arguments.
"""

from denge.reference.batchnorm import BatchNorm, batchnorm_backward, batchnorm_forward
from denge.reference.constant_init import constant_weights
from denge.reference.depth import depth_stds, gradient_through_depth, signal_through_depth
from denge.reference.gradient_check import gradient_error, numerical_gradient
from denge.reference.groupnorm import groupnorm_backward, groupnorm_forward
from denge.reference.inverted_dropout import Dropout, dropout, dropout_backward
from denge.reference.l1 import l1_penalty
from denge.reference.l2 import l2_penalty
from denge.reference.layernorm import layernorm_backward, layernorm_forward
from denge.reference.network import History, Network
from denge.reference.orthogonal_init import orthogonal_weights
from denge.reference.overfitting import PolynomialFit, Split, choose_lambda, fit_polynomial, noisy_sine
from denge.reference.random_init import fans, glorot_std, he_std, random_weights, xavier_std
from denge.reference.ridge import fit_ridge
from denge.reference.rmsnorm import rmsnorm_backward, rmsnorm_forward
from denge.reference.stopping import BestEpoch, early_stopping
from denge.reference.weight_decay import weight_decay_step

__all__ = [
    "BatchNorm",
    "BestEpoch",
    "Dropout",
    "History",
    "Network",
    "PolynomialFit",
    "Split",
    "batchnorm_backward",
    "batchnorm_forward",
    "choose_lambda",
    "constant_weights",
    "depth_stds",
    "dropout",
    "dropout_backward",
    "early_stopping",
    "fans",
    "fit_polynomial",
    "fit_ridge",
    "glorot_std",
    "gradient_error",
    "gradient_through_depth",
    "groupnorm_backward",
    "groupnorm_forward",
    "he_std",
    "l1_penalty",
    "l2_penalty",
    "layernorm_backward",
    "layernorm_forward",
    "noisy_sine",
    "numerical_gradient",
    "orthogonal_weights",
    "random_weights",
    "rmsnorm_backward",
    "rmsnorm_forward",
    "signal_through_depth",
    "weight_decay_step",
    "xavier_std",
]
