SENTENCE = "The king hears a zebra."
TRANSLATION = "Der König hört ein großes Zebra und singt."

# What could be taken for markup, a formula or a template, and what the vocabulary must spell in bytes.
AWKWARD = "</script><!-- $x_1$ $\\no$ {{script}} &amp; \"q' 🐕 नमस्ते"
