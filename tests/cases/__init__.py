"""Models with a known right verdict. The expected rules are model-labelled."""
