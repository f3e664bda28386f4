"""The lab's model and its training. A key may be any setting of `Config`."""

SETTINGS = {
    "layers": 1,  # in the encoder, and again in the decoder
    "d_model": 32,
    "d_ff": 64,
    "heads": 4,
    "dropout": 0.0,
    "label_smoothing": 0.0,
    "batch_tokens": 256,
    "steps": 300,
    "warmup": 50,
    "lr_scale": 0.35,
    "cooldown": 0.3,
}

# What a task changes in those.
FOR_TASK = {
    "sort": {"steps": 400},
    "translate": {"steps": 500},
    "text": {"steps": 600, "layers": 2},
}

# What an experiment changes, for its baseline too.
FOR_EXPERIMENT: dict[str, float] = {}

# What the task "text" learns, a character at a time. A model this small learns it by heart.
TEXT = """\
A word asks a question, and every other word holds up a key. \
The better a key fits, the more of its value the word takes home. \
That is attention: an average, with weights that the words choose. \
At first the weights are noise. Then the loss sends its gradient back, \
and step by step each head finds out where to look. \
"""
