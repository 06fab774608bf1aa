"""Facts that several parts need, each derived from the measurements in one place."""
