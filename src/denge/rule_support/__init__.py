"""What a rule is, and the wording that several rules share."""
