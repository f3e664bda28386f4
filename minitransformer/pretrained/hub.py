"""A published model's files: in a folder, or fetched by name from the Hugging Face Hub."""

import functools
import json
import logging
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.numpy
from tqdm import tqdm

from autograd import Array
from minitransformer.data import PublishedVocabulary
from minitransformer.system.errors import DamagedFile, UserError, from_extra, gist
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

CONFIG, TOKENIZER = "config.json", PublishedVocabulary.file_name
WEIGHTS = "model*.safetensors"  # a large model has several. Other formats are pickles, which can run code


def is_name(path: PathLike) -> bool:
    """Such as owner/model. If there is a folder `owner` here, it is a path, even a mistyped one."""
    owner = re.fullmatch(r"([A-Za-z0-9][\w.-]*)/\w[\w.-]*", str(path), re.ASCII)
    return isinstance(path, str) and owner is not None and not Path(owner[1]).exists()


def is_published(path: PathLike) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return is_name(path) or "model_type" in json.loads(Path(path, CONFIG).read_bytes())
    return False


def files(path: PathLike, pattern: str) -> list[Path]:
    """They are fetched only if they are not in the Hub's cache."""
    if not is_name(path):
        found = sorted(Path(path).glob(pattern))
    elif not _is_whole(found := _fetch(str(path), pattern, offline=True)):
        _announce(str(path))
        found = _fetch(str(path), pattern, offline=False)
    if not _is_whole(found):
        raise UserError(
            f"{path} lacks {pattern}: a published model needs {CONFIG}, {TOKENIZER} and {WEIGHTS}"
        )
    return found


def _is_whole(found: list[Path]) -> bool:
    return bool(found) and all(int(n) <= len(found) for n in re.findall(r"-of-(\d+)", found[0].name))


@functools.cache  # once for all of a model's files
def _announce(name: str) -> None:
    log.info(f"there is no folder {name} here, so it is downloaded from the Hugging Face Hub")


def _fetch(name: str, pattern: str, offline: bool) -> list[Path]:
    hub, shown = from_extra("huggingface_hub", "pretrained"), list[Any]()

    class OneBar(tqdm):  # type: ignore[type-arg]
        """The library makes several. Only the first for the weights' bytes shows, and only on a terminal."""

        def __init__(self, *arguments: Any, name: object = None, **options: Any) -> None:
            if pattern == WEIGHTS and options.get("unit") == "B" and not shown:
                shown.append(self)
            options["disable"] = None if shown and shown[0] is self else True
            super().__init__(*arguments, **options)

    try:
        options = {"allow_patterns": pattern, "local_files_only": offline, "tqdm_class": OneBar}
        with warnings.catch_warnings(action="ignore"):  # on Windows, a paragraph on symbolic links
            return sorted(Path(hub.snapshot_download(name, **options)).glob(pattern))
    except Exception as error:  # it raises its own kinds, and those of its HTTP library
        if offline:
            return []
        raise UserError(
            f"there is no model at {name}, and it cannot be downloaded ({gist(error)}): "
            "check the name and the network, or give a folder"
        ) from None
    finally:
        for bar in shown:
            bar.close()


def read_config(path: PathLike) -> dict[str, Any]:
    (file,) = files(path, CONFIG)
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise DamagedFile(file, "it is not a JSON object") from None


def read_vocabulary(path: PathLike, size: int) -> PublishedVocabulary:
    """With a spare token for each row of the embedding that has none."""
    (file,), tokenizers = files(path, TOKENIZER), from_extra("tokenizers", "pretrained")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(file))
        tokenizer.add_special_tokens([f"<spare_{n}>" for n in range(tokenizer.get_vocab_size(), size)])
        vocabulary = PublishedVocabulary(tokenizer.to_str().encode())
    except Exception as error:  # the library raises no narrower kind
        raise UserError(
            f"{file} is no tokeniser of T5's kind or GPT-2's ({gist(error)}): fetch it again"
        ) from None
    if len(vocabulary) != size:
        raise DamagedFile(file, f"it has {len(vocabulary)} tokens, and the model {size}")
    return vocabulary


def read_weights(path: PathLike) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for file in files(path, WEIGHTS):
        try:
            arrays |= safetensors.numpy.load_file(file)
        except safetensors.SafetensorError as error:
            raise DamagedFile(file, str(error)) from None
        except (TypeError, AttributeError):
            raise UserError(f"NumPy lacks the type of the weights in {file}: save them as float32") from None
    return arrays
