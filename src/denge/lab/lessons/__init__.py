"""The widgets of each lesson. A lesson's text, in `content/`, places them by name."""
