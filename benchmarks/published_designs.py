"""Published designs are known to train, so `check` should pass them.

    python benchmarks/published_designs.py [transformers] [timm] [torchvision] [peft] [--only NAME ...]

Every architecture is built small and with fresh weights, and checked under AdamW. One that cannot take a
plain step at that size is left out. The cost of `check` is given in plain steps of the same model. timm and
torchvision have to be installed by hand, as does peft.
"""

import argparse
import re
import time
import warnings
from functools import partial
from statistics import median

import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_images

import denge

RATE = 3e-4
ROWS, LENGTH, VOCABULARY, PIXELS, CLASSES = 8, 32, 512, 64, 10
MOST_PARAMETERS = 30e6
SMALL = {
    "hidden_size d_model n_embd dim embed_dim emb_dim embedding_size word_embed_proj_dim pooler_hidden_size "
    "d_embed attention_hidden_size lru_width": 64,
    "intermediate_size d_ff ffn_dim n_inner d_inner encoder_ffn_dim decoder_ffn_dim hidden_dim dff "
    "moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size dim_ff": 128,
    "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers "
    "num_encoder_layers num_experts_per_tok": 2,
    "num_attention_heads n_head n_heads num_heads num_key_value_heads encoder_attention_heads "
    "decoder_attention_heads num_experts num_local_experts n_routed_experts": 4,
    "head_dim d_kv d_head rotary_dim patch_size": 16,
    "n_group topk_group": 1,
    "vocab_size decoder_vocab_size": VOCABULARY,
    "image_size": PIXELS,
}


def photographs():
    whole = torch.stack([torch.tensor(image) for image in load_sample_images().images]).permute(0, 3, 1, 2)
    corners = zip(torch.randint(300, (ROWS,)), torch.randint(500, (ROWS,)), strict=True)
    crops = [
        whole[i % 2, :, y : y + 2 * PIXELS : 2, x : x + 2 * PIXELS : 2] for i, (y, x) in enumerate(corners)
    ]
    return (torch.stack(crops) / 255 - 0.45) / 0.25


def small_config(kind, task):
    from transformers import AutoConfig

    usual = AutoConfig.for_model(kind).to_dict()
    sizes = {name: size for names, size in SMALL.items() for name in names.split()}
    changes = {name: size for name, size in sizes.items() if type(usual.get(name)) is int}
    changes |= {
        n: 3 for n, v in usual.items() if n.endswith("token_id") and type(v) is int and v >= VOCABULARY
    }
    for name in ("layer_types", "mlp_layer_types"):
        changes |= {name: usual[name][-2:]} if isinstance(usual.get(name), list) else {}
    changes |= {"is_decoder": True} if task == "CausalLM" and "is_decoder" in usual else {}
    return AutoConfig.for_model(kind, **changes)


def limited(build):
    with torch.device("meta"):
        if sum(parameter.numel() for parameter in build().parameters()) > MOST_PARAMETERS:
            raise ValueError("too large")
    return build()


def from_transformers(kind, task):
    import transformers

    model = limited(
        partial(getattr(transformers, f"AutoModelFor{task}").from_config, small_config(kind, task))
    )
    tokens = torch.randint(10, VOCABULARY, (ROWS, LENGTH))
    hidden = torch.rand(tokens.shape) < 0.15
    batch = {
        "CausalLM": {"input_ids": tokens, "labels": tokens},
        "MaskedLM": {"input_ids": tokens.masked_fill(hidden, 4), "labels": tokens.masked_fill(~hidden, -100)},
        "Seq2SeqLM": {"input_ids": tokens, "labels": torch.randint_like(tokens, 10, VOCABULARY)},
        "ImageClassification": {"pixel_values": photographs(), "labels": torch.arange(ROWS) % 2},
    }[task]
    return model, batch, None


def transformers_designs():
    from transformers import logging
    from transformers.models.auto import modeling_auto as auto

    logging.set_verbosity(logging.CRITICAL)
    tasks = {
        "Seq2SeqLM": auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        "MaskedLM": auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
        "CausalLM": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        "ImageClassification": auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
    }
    # The first task that a design is listed under is the one that it was made for. Wrappers would download.
    kinds = {kind: task for task in reversed(tasks) for kind in tasks[task] if "timm" not in kind}
    return {kind: partial(from_transformers, kind, task) for kind, task in sorted(kinds.items())}


def on_photographs(build):
    return limited(build), photographs(), torch.randint(CLASSES, (ROWS,))


def timm_designs():
    import timm

    def build(name):
        try:
            return timm.create_model(name, num_classes=CLASSES, img_size=PIXELS)
        except TypeError:
            return timm.create_model(name, num_classes=CLASSES)

    def smallest(names):
        hints = (
            "atto",
            "pico",
            "nano",
            "xxs",
            "tiny",
            "_m0",
            "_1m",
            "b0",
            "xs",
            "small",
            "18",
            "_t",
            "_s",
            "",
        )
        return next(name for hint in hints for name in names if hint in name)

    names = (smallest(found) for module in timm.list_modules() if (found := timm.list_models(module=module)))
    return {name: partial(on_photographs, partial(build, name)) for name in names}


def torchvision_designs():
    from torchvision import models

    families = {}
    for name in sorted(models.list_models(models), key=lambda name: (name[-2:] not in ("_t", "18"), name)):
        families.setdefault(re.match(r"[a-z]+(_v\d)?", name)[0], name)
    options = {"googlenet": {"aux_logits": False, "init_weights": True}}
    return {
        name: partial(
            on_photographs, partial(models.get_model, name, num_classes=CLASSES, **options.get(name, {}))
        )
        for name in families.values()
    }


def adapted(config):
    import peft
    from transformers import AutoModelForCausalLM, AutoTokenizer, logging

    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    name = "distilbert/distilgpt2"
    tokens = torch.tensor(
        AutoTokenizer.from_pretrained(name)(str(torch.optim.Adam.__doc__))["input_ids"][:64]
    )
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(name), config(task_type="CAUSAL_LM"))
    return model.train(), dict.fromkeys(("input_ids", "labels"), tokens.view(2, -1)), None


def peft_designs():
    import peft

    prompt = {"num_virtual_tokens": 8}
    configs = {
        "lora": peft.LoraConfig,
        "dora": partial(peft.LoraConfig, use_dora=True),
        "adalora": partial(peft.AdaLoraConfig, total_step=100),
        "ia3": peft.IA3Config,
        "vera": peft.VeraConfig,
        "fourierft": peft.FourierFTConfig,
        "ln-tuning": partial(peft.LNTuningConfig, target_modules=["ln_1", "ln_2"]),
        "prefix-tuning": partial(peft.PrefixTuningConfig, **prompt),
        "prompt-tuning": partial(peft.PromptTuningConfig, **prompt),
        "p-tuning": partial(peft.PromptEncoderConfig, encoder_hidden_size=64, **prompt),
    }
    return {name: partial(adapted, config) for name, config in configs.items()}


LIBRARIES = {
    "transformers": transformers_designs,
    "timm": timm_designs,
    "torchvision": torchvision_designs,
    "peft": peft_designs,
}


def adamw(model, rate=RATE):
    return torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], rate)


def step(model, optimizer, inputs, targets):
    optimizer.zero_grad()
    loss = model(**inputs).loss if targets is None else F.cross_entropy(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss.item()


def seconds_of(call):
    start = time.process_time()
    return call(), time.process_time() - start


def train_briefly(name, build):
    """Print how far the design learns its one batch, which settles an alarm about its signal."""
    torch.manual_seed(0)
    model, inputs, targets = build()
    optimizer = adamw(model.train())
    losses = [step(model, optimizer, inputs, targets) for _ in range(60)]
    print(f"{name}: the loss goes from {losses[0]:.3g} to {median(losses[-5:]):.3g} in 60 steps", flush=True)


def examine(name, build, verbose):
    """Return whether the design passed and the cost, or `None` if it cannot be built and trained."""
    try:
        torch.manual_seed(0)
        model, inputs, targets = build()
        plain_step = partial(step, model.train(), adamw(model, 0.0), inputs, targets)
        state = {key: value.clone() for key, value in model.state_dict().items()}
        loss, plain = min((seconds_of(plain_step) for _ in range(2)), key=lambda pair: pair[1])
        model.load_state_dict(state)
    except Exception:
        return None
    loss = None if targets is None else F.cross_entropy
    report, whole = seconds_of(
        partial(denge.check, model, inputs, targets, loss=loss, optimizer=adamw(model))
    )
    if verbose or not report.ok or whole > 20 * plain:
        alarms = [f"{f.rule} at {f.where}" for f in report.findings if f.severity != "note"]
        print(f"{name}: {alarms}, {whole / plain:.1f} steps", flush=True)
    if verbose:
        print(report)
    return report.ok, whole / plain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=list(LIBRARIES))
    parser.add_argument("--only", nargs="+", help="check these designs, and print their reports")
    parser.add_argument("--train", action="store_true", help="train them briefly instead")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    denge.check(torch.nn.Linear(2, 2), torch.randn(8, 2))  # so that no design pays for the imports
    rows = ["| Library | Passed | Median cost | Highest cost |", "|---|---|---|---|"]
    for library in options.libraries:
        designs = {n: build for n, build in LIBRARIES[library]().items() if n in (options.only or [n])}
        if options.train:
            for name, build in designs.items():
                train_briefly(name, build)
            continue
        results = (examine(name, build, bool(options.only)) for name, build in designs.items())
        if found := [result for result in results if result]:
            passed, costs = zip(*found, strict=True)
            rows.append(
                f"| {library} | {sum(passed)}/{len(passed)} | {median(costs):.1f} | {max(costs):.1f} |"
            )
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
