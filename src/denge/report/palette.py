"""The colours of every picture and page: Okabe and Ito's, which colour-blind readers can tell apart."""

BLUE, ORANGE, GREEN, PINK, AMBER, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
GREY, PALE_GREY, PALE_BLUE, PALE_ORANGE = "#666666", "#e6e6e6", "#a6d0ec", "#f5c29e"
SERIES = (ORANGE, BLUE, GREEN, PINK, AMBER, SKY)
SEVERITY_COLOURS = {"error": ORANGE, "warning": AMBER, "note": SKY}
