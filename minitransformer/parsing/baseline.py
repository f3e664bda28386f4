"""The parser that knows nothing: English mostly branches to the right."""

from minitransformer.parsing.trees import MAX_DEPTH, NO_TAG, Tree, Word, split_words


def right_branching(sentence: str) -> Tree | None:
    """(S a (VP b (VP c d)) .), or None if there are no words. On CRAFT, VP scores above NP, PP and S."""
    if not (texts := split_words(sentence)):
        return None
    words: list[Tree | Word] = [Word(NO_TAG, text) for text in texts]
    last_mark = [words.pop()] if len(words) > 1 and texts[-1] in (".", "?", "!") else []
    nested = min(len(words) - 2, MAX_DEPTH - 1)  # past the limit, the rest stays flat
    for start in range(nested, 0, -1):
        words[start:] = [Tree("VP", tuple(words[start:]))]
    return Tree("S", (*words, *last_mark))
