"""A table with a known answer, and the command line to run on it."""

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from denge.cli.app import app

QUICK = "--candidates", 4, "--epochs", 25


def homes(rows, seed=0):
    """The price is a curve in the area, with noise of 10; the large homes are sold."""
    random = np.random.default_rng(seed)
    area, district = random.uniform(40, 200, rows).round(1), random.choice(["Kadıköy", "Üsküdar"], rows)
    price = 1000 + (area - 120) ** 2 / 10 + 200 * (district == "Kadıköy") + random.normal(0, 10, rows)
    return pd.DataFrame(
        {
            "id": [f"H{row}" for row in range(rows)],
            "area": area,
            "district": district,
            "listed": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 200, rows), "D"),
            "price": price.round(2),
            "sold": np.where(area > 120, "evet", "hayır"),
        }
    )


def denge(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
