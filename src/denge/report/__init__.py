"""Findings, the report, and its renderers. A renderer never computes a verdict."""
