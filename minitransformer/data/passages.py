"""Format 2 stored the text of a held-out passage on one line."""


def with_line_breaks(passage: str) -> str:
    return passage.replace("\ufdd1", "\n")
