"""Every rule, with causes before their consequences."""

from denge._errors import DengeError, did_you_mean
from denge.rules import (
    adam_l2,
    batch_leak,
    batchnorm_frozen,
    batchnorm_momentum,
    batchnorm_shared,
    batchnorm_small_batch,
    batchnorm_stale,
    collapsed_signal,
    dead_units,
    decay_on_norm,
    decay_too_strong,
    diverging,
    double_softmax,
    dropout_before_batchnorm,
    dropout_fixed_mask,
    dropout_in_eval,
    dropout_no_effect,
    dropout_on_output,
    dropout_rate,
    dropout_unscaled,
    exploding_gradient,
    exploding_signal,
    first_loss,
    input_scale,
    no_gradient,
    non_finite,
    norm_axis,
    norm_epsilon,
    overfitting,
    penalty_no_gradient,
    redundant_bias,
    saturated_units,
    symmetric_units,
    training_in_eval_mode,
    underfitting,
    unregistered_parameter,
    update_size,
    vanishing_gradient,
    vanishing_signal,
)
from denge.rules.rule import Rule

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
