"""Every rule, with causes before their consequences."""

from denge._errors import DengeError, did_you_mean
from denge.rule_support.rule import Rule
from denge.rules.curves import diverging, overfitting, underfitting
from denge.rules.loop import training_in_eval_mode, update_size
from denge.rules.loss import double_softmax, first_loss
from denge.rules.normalisation import (
    batch_leak,
    batchnorm_frozen,
    batchnorm_momentum,
    batchnorm_shared,
    batchnorm_small_batch,
    batchnorm_stale,
    norm_axis,
    norm_epsilon,
    redundant_bias,
)
from denge.rules.regularisation import (
    adam_l2,
    decay_on_norm,
    decay_too_strong,
    dropout_before_batchnorm,
    dropout_fixed_mask,
    dropout_in_eval,
    dropout_no_effect,
    dropout_on_output,
    dropout_rate,
    dropout_unscaled,
    penalty_no_gradient,
)
from denge.rules.signal import (
    collapsed_signal,
    dead_units,
    exploding_gradient,
    exploding_signal,
    input_scale,
    non_finite,
    saturated_units,
    symmetric_units,
    vanishing_gradient,
    vanishing_signal,
)
from denge.rules.wiring import no_gradient, unregistered_parameter

BATCH_RULES: tuple[Rule, ...] = (
    non_finite.RULE,
    unregistered_parameter.RULE,
    norm_axis.RULE,
    norm_epsilon.RULE,
    input_scale.RULE,
    symmetric_units.RULE,
    double_softmax.RULE,
    batchnorm_small_batch.RULE,
    dropout_rate.RULE,
    dead_units.RULE,
    saturated_units.RULE,
    exploding_signal.RULE,
    vanishing_signal.RULE,
    collapsed_signal.RULE,
    no_gradient.RULE,
    exploding_gradient.RULE,
    vanishing_gradient.RULE,
    batch_leak.RULE,
    batchnorm_shared.RULE,
    batchnorm_momentum.RULE,
    batchnorm_frozen.RULE,
    batchnorm_stale.RULE,
    dropout_in_eval.RULE,
    dropout_on_output.RULE,
    dropout_fixed_mask.RULE,
    dropout_unscaled.RULE,
    dropout_no_effect.RULE,
    decay_too_strong.RULE,
    penalty_no_gradient.RULE,
    decay_on_norm.RULE,
    adam_l2.RULE,
    redundant_bias.RULE,
    dropout_before_batchnorm.RULE,
    first_loss.RULE,
)
RUN_RULES: tuple[Rule, ...] = (
    diverging.RULE,
    training_in_eval_mode.RULE,
    update_size.RULE,
    overfitting.RULE,
    underfitting.RULE,
)
# The batch rules that `watch` also applies, to each sampled step.
SIGNAL_RULES: tuple[Rule, ...] = (
    input_scale.RULE,
    symmetric_units.RULE,
    dead_units.RULE,
    saturated_units.RULE,
    exploding_signal.RULE,
    vanishing_signal.RULE,
    collapsed_signal.RULE,
    exploding_gradient.RULE,
    vanishing_gradient.RULE,
)
RULES = {rule.name: rule for rule in (*BATCH_RULES, *RUN_RULES)}


def rule_named(name: str) -> Rule:
    if name not in RULES:
        raise DengeError(f"There is no rule {name!r}.{did_you_mean(name, RULES)} `denge rule` lists them.")
    return RULES[name]
