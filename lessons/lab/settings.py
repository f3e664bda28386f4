"""The lab's model and its training. A key may be any setting of `Config` that bears on those."""

SETTINGS = {
    "d_model": 32,
    "d_ff": 64,
    "heads": 4,
    "dropout": 0.0,
    "label_smoothing": 0.0,
    "batch_tokens": 256,
    "warmup": 50,
    "lr_scale": 0.35,
    "cooldown": 0.3,
}

FOR_TASK = {
    "reverse": {"layers": 1, "steps": 300},  # a layer in the encoder, and one in the decoder
    "sort": {"layers": 1, "steps": 400},
    "translate": {"layers": 1, "steps": 500},
    "text": {"layers": 2, "steps": 600},
}

# An experiment puts these in place of the above, for its baseline too.
FOR_EXPERIMENT: dict[str, float] = {}

# What the task "text" learns, a character at a time. A model this small learns it by heart.
TEXT = """\
A word asks a question, and every other word holds up a key. \
The better a key fits, the more of its value the word takes home. \
That is attention: an average, with weights that the words choose. \
At first the weights are noise. Then the loss sends its gradient back, \
and step by step each head finds out where to look. \
"""
