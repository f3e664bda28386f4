"""A published model's vocabulary."""

import functools
import hashlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from minitransformer.data.symbols import END, PAD, START, UNKNOWN
from minitransformer.data.vocabulary import _OWN_SPACE, _STAND_IN, Vocabulary
from minitransformer.system.errors import from_extra

# GPT-2's tokens are bytes. Its file writes a printable one as that character, and the rest as chr(256) on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


class PublishedVocabulary(Vocabulary):
    """T5's or GPT-2's, by the library `tokenizers`. It is renumbered, so that our symbols come first."""

    file_name = "tokenizer.json"
    is_for_trees = False

    def __init__(self, serialised: bytes) -> None:
        self.serialised, self.sha256 = serialised, hashlib.sha256(serialised).hexdigest()
        self._tokenizer = from_extra("tokenizers", "pretrained").Tokenizer.from_str(serialised.decode())
        self._tokenizer.encode_special_tokens = True  # a user's "</s>" is text
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        known = self._tokenizer.get_vocab()
        # They lack some of our symbols, so tokens that never occur take those places. For GPT-2 these are the
        # bytes 0xC0, 0xC1 and 0xF5, which are in no UTF-8 text. For T5 it is the last, which is spare.
        self._is_bytes = "<|endoftext|>" in known
        last = max(known, key=known.__getitem__)
        first = ("À", "Á", "õ", "<|endoftext|>") if self._is_bytes else ("<pad>", "<unk>", last, "</s>")
        symbols = [known[token] for token in first]
        self.order = np.array([*symbols, *sorted(set(range(len(known))) - {*symbols})])  # their id, by ours
        self._ours = np.argsort(self.order)
        self._ours[symbols] = UNKNOWN  # no text may end itself

    def encode_exactly(self, texts: list[str]) -> list[list[int]]:
        encode = functools.partial(self._tokenizer.encode, add_special_tokens=False)
        return [self._ours[np.array(encode(text).ids, int)].tolist() for text in texts]

    def spell(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode([int(self.order[token]) for token in ids])

    def pieces(self, ids: Iterable[int]) -> list[str]:
        symbols = {PAD: "<pad>", UNKNOWN: "<unk>", START: "<s>", END: "</s>"}
        return [symbols.get(token) or self._piece(token) for token in ids]

    def _piece(self, token: int) -> str:
        piece = self._tokenizer.id_to_token(int(self.order[token]))
        if not self._is_bytes or not set(piece) <= _BYTE_OF.keys():  # a token that was added is plain text
            return piece
        text = bytes(map(_BYTE_OF.__getitem__, piece)).decode(errors="surrogateescape")
        text = re.sub("[\udc80-\udcff]", lambda byte: f"<0x{ord(byte[0]) - 0xDC00:02X}>", text)
        return text.replace(_OWN_SPACE, _STAND_IN).replace(" ", _OWN_SPACE)

    def unknown_parts(self, text: str) -> list[str]:
        found = self._tokenizer.encode(text, add_special_tokens=False)
        places = zip(self._ours[found.ids], found.offsets, strict=True)
        return [text[start:stop] for token, (start, stop) in places if token == UNKNOWN]

    def __len__(self) -> int:
        return len(self.order)

    def __reduce__(self) -> tuple[Any, ...]:
        return PublishedVocabulary, (self.serialised,)
