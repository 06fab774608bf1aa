import pytest

from denge import reference
from denge.lab.exercises import checker
from denge.lab.exercises.attempt import Attempt
from denge.lab.exercises.catalogue import EXERCISES
from denge.lab.texts import LANGUAGES, Texts

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # slips divide by zero

ENGLISH = Texts("en").under("exercises")
BN, LN, L2, DROP, HE = "batchnorm_forward", "layernorm_forward", "l2_penalty", "dropout", "he_std"
MASK = "np.random.default_rng(seed).random(x.shape) >= p"

# The worked solution with some of its text replaced, and what the checker must say about that.
EDITS = [
    (BN, {"axis=0": "axis=1, keepdims=True"}, ["wrong_axis"]),
    (BN, {"axis=0": "axis=1"}, ["wrong_axis_flat"]),
    (BN, {"axis=0": ""}, ["no_axis"]),
    (BN, {"var(axis=0": "var(axis=0, ddof=1"}, ["unbiased"]),
    (BN, {"variance + eps)": "variance)"}, ["no_eps"]),
    (BN, {"np.sqrt(variance + eps)": "(X.std(axis=0) + eps)"}, ["eps_outside"]),
    (BN, {"+ eps": "+ 1e-5"}, ["fixed_eps"]),
    (BN, {"np.sqrt": ""}, ["no_root"]),
    (BN, {"gamma * X_hat + beta": "X_hat"}, ["no_gamma", "no_beta"]),
    (BN, {"np.sqrt(variance + eps)": "(X.std(axis=0, ddof=1) + eps)"}, ["unbiased", "eps_outside"]),
    (BN, {"X_hat = (X - mean)": "X -= mean; X_hat = X"}, ["modified_input"]),
    (BN, {"gamma * X_hat + beta": "gamma * (X_hat + beta)"}, ["values"]),
    (BN, {"X.var(axis=0)": "X.var()"}, ["values"]),
    (BN, {"X.var(axis=0)": "X.var(axis=1)"}, ["raised"]),
    (BN, {"gamma * X_hat + beta": "(gamma * X_hat + beta).T"}, ["shape"]),
    (BN, {"gamma * X_hat + beta": "gamma * X_hat + beta, mean"}, ["not_numbers"]),
    (BN, {", eps=1e-5": "", "+ eps": "+ 1e-5"}, ["signature"]),
    (BN, {"X.var(axis=0)": "sum((row - mean) ** 2 for row in X) / len(X)"}, []),
    (BN, {"gamma * X_hat + beta": "(gamma * X_hat + beta).astype(np.float32).tolist()"}, []),
    (LN, {"axis=1": "axis=0"}, ["wrong_axis"]),
    (LN, {", keepdims=True": ""}, ["no_keepdims"]),
    (LN, {"var(axis=1": "var(axis=1, ddof=1"}, ["unbiased"]),
    (LN, {"np.sqrt(variance + eps)": "(np.sqrt(variance) + eps)"}, ["eps_outside"]),
    (L2, {"0.5 * ": ""}, ["missing_half"]),
    (L2, {"0.5 * ": "", "= lam * W": "= 2 * lam * W"}, ["missing_half", "gradient_doubled"]),
    (L2, {"= lam * W": "= 0.5 * lam * W"}, ["gradient_halved"]),
    (L2, {"= lam * W": "= W"}, ["gradient_no_lam"]),
    (L2, {"np.sum": "np.mean"}, ["mean_of_squares"]),
    (L2, {"np.sum(W**2)": "np.linalg.norm(W)"}, ["norm_not_squared"]),
    (L2, {"penalty, gradient": "gradient, penalty"}, ["swapped"]),
    (L2, {"penalty, gradient": "penalty"}, ["not_a_pair"]),
    (L2, {"gradient = lam * W": "W *= lam; gradient = W"}, ["modified_input"]),
    (L2, {"np.sum(W**2)": "np.linalg.norm(W) ** 2"}, []),
    (HE, {"= 2 /": "= 1 /"}, ["missing_two"]),
    (HE, {"np.sqrt(variance)": "2 / np.sqrt(fan_in)"}, ["two_outside"]),
    (HE, {"np.sqrt": ""}, ["variance_not_std"]),
    (HE, {"np.sqrt(variance)": "0.2"}, ["values"]),
    (HE, {"return ": ""}, ["no_return"]),
    (HE, {"def he_std": "def he"}, ["missing"]),
    (HE, {"):": ")"}, ["syntax"]),
    (HE, {"import numpy as np": ""}, ["raised"]),
    (HE, {"return ": "raise SystemExit; "}, ["raised"]),
    (DROP, {">= p": "< p"}, ["keep_probability"]),
    (DROP, {">= p": "< p", "/ (1 - p)": "/ p"}, ["keep_probability", "divided_by_p"]),
    (DROP, {">= p": ">= 0.5"}, ["drop_rate"]),
    (DROP, {" / (1 - p)": ""}, ["unscaled"]),
    (DROP, {"/ (1 - p)": "* (1 - p)"}, ["scale"]),
    (DROP, {"not training": "False"}, ["on_in_evaluation"]),
    (DROP, {"x.copy()": "x * (1 - p)", " / (1 - p)": ""}, ["unscaled", "changed_in_evaluation"]),
    (DROP, {"x.shape": "x.shape[-1]"}, ["shared_mask"]),
    (DROP, {"rng(seed)": "rng()"}, ["seed_ignored"]),
    (DROP, {"rng(seed)": "rng(0)"}, ["seed_ignored"]),
    (DROP, {"return x * keep": "x *= keep; return x"}, ["modified_input"]),
    (DROP, {">= p": "< 1 - p", "x.copy()": "x"}, []),
    (DROP, {MASK: "np.random.RandomState(seed).binomial(1, 1 - p, x.shape)"}, []),
]


def judged(name, source, tmp_path):
    file = tmp_path / "attempt.py"
    file.write_text(source, encoding="utf-8")
    return checker.judge_file(EXERCISES[name], str(file))


@pytest.mark.parametrize(("name", "edits", "wanted"), EDITS)
def test_the_checker_says_which_slips_it_saw(name, edits, wanted, tmp_path):
    source = EXERCISES[name].solution(ENGLISH)
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    faults = judged(name, source, tmp_path)
    assert [fault.key for fault in faults] == wanted
    for language in LANGUAGES:
        assert all(Texts(language)(f"exercises.faults.{f.key}", signature="f()", **f.fields) for f in faults)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("name", EXERCISES)
def test_the_solution_passes_and_the_starter_does_not(name, language, tmp_path):
    texts = Texts(language).under("exercises")
    assert judged(name, EXERCISES[name].solution(texts), tmp_path) == []
    assert [fault.key for fault in judged(name, EXERCISES[name].starter(texts), tmp_path)] == ["unwritten"]


@pytest.mark.parametrize("name", EXERCISES)
def test_the_reference_passes(name):
    assert EXERCISES[name].judge(Attempt(getattr(reference, name))) == []
