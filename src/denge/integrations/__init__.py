"""Thin adapters between `denge.watch` and training frameworks."""
