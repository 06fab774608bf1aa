import runpy
from pathlib import Path

from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_signal_example_prints_the_table_and_draws_the_plot(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "signal_through_depth.py"))["main"](tmp_path / "signal.png")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "[[1.0, 2.0], [1.0, 2.0], [1.0, 2.0], [1.0, 2.0]]" in lines
    assert "tanh, std 0.01 0.9389 0.0097 0.0000 0.0000 0.0000" in lines
    assert "ReLU, He 0.9423 0.7642 0.9006 0.6195 0.5663" in lines
    with Image.open(tmp_path / "signal.png") as image:
        assert image.width > 2 * image.height


def test_the_network_reaches_96_percent_on_digits():
    example = runpy.run_path(str(EXAMPLES / "numpy_digits.py"))
    assert example["train"](example["Recipe"](), seed=0).accuracy >= 0.96
