"""Check three pretrained models, whole and with one layer sabotaged.

Needs the `transformers` and `demo` extras and Pillow, and downloads about 900 MB from Hugging Face.
Exits 1 if a whole model gets a warning, or a report does not lead with the sabotaged layer.
"""

import sys

import torch
import transformers
from sklearn import datasets

import denge

SABOTAGE = {
    "zeroed": lambda weight: weight.zero_(),
    "×1000": lambda weight: weight.mul_(1000),
    "one NaN": lambda weight: weight.view(-1)[weight.numel() // 2].fill_(torch.nan),
}


def sentences(name):
    """Eight passages from the descriptions of scikit-learn's data sets."""
    loaders = datasets.load_digits, datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer
    words = [loader().DESCR.split() for loader in loaders]
    passages = [" ".join(text[start:][:60]) for text in words for start in (-120, -200)]
    return transformers.AutoTokenizer.from_pretrained(name)(
        passages, truncation=True, max_length=48, return_tensors="pt"
    )


def crops():
    """Sixteen crops, of varied size, of scikit-learn's two photographs."""
    photos = [torch.tensor(photo).permute(2, 0, 1) / 255 for photo in datasets.load_sample_images().images]
    found = []
    for photo in photos * 8:
        size = int(torch.randint(150, 420, ()))
        top, left = (int(torch.randint(length - size, ())) for length in photo.shape[1:])
        crop = photo[None, :, top : top + size, left : left + size]
        found.append(torch.nn.functional.interpolate(crop, 160, mode="bilinear", antialias=True))
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (torch.cat(found) - mean) / std


def language_model(name="distilbert/distilgpt2"):
    batch = sentences(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return model, {**batch, "labels": batch["input_ids"]}, ["transformer.h.2.mlp.c_fc"]


def classifier_with_a_fresh_head(name="google-bert/bert-base-uncased"):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=4)
    batch = {**sentences(name), "labels": torch.arange(8) // 2}
    return model, batch, ["bert.encoder.layer.5.output.dense"]


def image_model(name="microsoft/resnet-50"):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    layers = ["resnet.embedder.embedder.convolution", "resnet.encoder.stages.2.layers.1.layer.1.convolution"]
    return model, {"pixel_values": crops()}, layers


def verdict(report):
    return "ok" if report.ok else f"{report.findings[0].rule} at {report.findings[0].where}"


torch.manual_seed(0)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
wrong = 0
for build in (language_model, classifier_with_a_fresh_head, image_model):
    model, batch, paths = build()
    report = denge.check(model, batch)
    print(f"{model.name_or_path}: {verdict(report)}", flush=True)
    wrong += not report.ok
    for path in paths:
        weight = model.get_submodule(path).weight.data
        whole = weight.clone()
        for name, harm in SABOTAGE.items():
            harm(weight)
            report = denge.check(model, batch)
            print(f"  {path} {name}: {verdict(report)}", flush=True)
            wrong += report.ok or report.findings[0].where != path
            weight.copy_(whole)
sys.exit(wrong > 0)
