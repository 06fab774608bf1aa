"""The playground's controls, and what `denge.check` says about the network that they describe."""

import torch.nn.functional as F
from shiny.ui import Tag, TagChild, tags

import denge
from denge.diagnosis.catalogue import RULES
from denge.lab.controls import Choice, Settings, Slider
from denge.lab.elements import in_english, reading
from denge.lab.playground.datasets import SOURCES, load
from denge.lab.playground.recipe import ACTIVATIONS, NORMS, STDS, Recipe
from denge.lab.texts import Texts
from denge.lab.widget import Widget


def in_a_sentence(rule: str, texts: Texts) -> str:
    """The rules that these networks are known to trip have a student's wording in each language."""
    sentence: str = texts.root.entry("figures.playground.rules").get(rule, RULES[rule].summary)
    return sentence


def _verdict(settings: Settings, texts: Texts) -> TagChild:
    recipe = Recipe(**settings)
    model, (X, y) = recipe.model(), load(recipe.data).batches[0]
    report = denge.check(model, X, y, loss=F.cross_entropy, optimizer=recipe.optimizer(model))
    skipped = tags.ul(*(tags.li(str(each)) for each in report.skipped))
    return [
        reading(texts("sound"), "good") if report.ok else None,
        *(_finding(finding, texts) for finding in report.findings),
        tags.div(texts("skipped"), in_english(skipped, texts), class_="reading") if report.skipped else None,
    ]


def _finding(finding: "denge.Finding", texts: Texts) -> Tag:
    lesson = RULES[finding.rule].lesson
    link = tags.a(
        texts("lesson", name=texts.root(f"site.pages.{lesson}")), href=f"?page={lesson}&lang={texts.language}"
    )
    advice = [
        tags.pre(line.strip()) if line[:1] == " " else tags.p(line) for line in finding.advice.splitlines()
    ]
    return tags.div(
        tags.strong(texts(finding.severity)),
        " ",
        tags.code(finding.rule),
        tags.p(in_a_sentence(finding.rule, texts), " ", link),
        in_english(tags.div(tags.p(finding.message), *advice), texts),
        class_="reading finding" + ("" if finding.severity == "note" else " bad"),
    )


PLAYGROUND = Widget(
    "playground",
    [
        Choice("data", list(SOURCES), "spirals"),
        Choice("activation", list(ACTIVATIONS), "relu"),
        Choice("init", list(STDS), "default"),
        Choice("norm", list(NORMS), "none"),
        Slider("depth", range(1, 25), 12),
        Slider("p", (0, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9), 0),
        Slider("weight_decay", (0, 0.0001, 0.001, 0.01, 0.1, 1), 0),
    ],
    _verdict,
)
