"""One colour for each head or run, the same in every picture."""

# Neighbours differ in lightness as well as in hue, and each shows on white and on near-black.
COLOURS = (
    "#2878d6", "#ec7414", "#16a07a", "#d6367f", "#8a5cd6", "#b89b00", "#17a9cf", "#a5603a",
    "#62a824", "#e0403a", "#5560e8", "#c850c8", "#5f8795", "#d98a78", "#7d8636", "#9a8fb8",
)  # fmt: skip

INK, FAINT, RULE = "#1f2430", "#667080", "#d5d9e0"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]
