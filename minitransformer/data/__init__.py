"""From text to batches: reading, the vocabulary, the prepared corpus and the named data sets."""

from typing import TYPE_CHECKING

from minitransformer.system.front_door import on_first_use

if TYPE_CHECKING:
    from minitransformer.data.batching import Batch, batches
    from minitransformer.data.chats import prepare_chat
    from minitransformer.data.corpus import Corpus
    from minitransformer.data.documents import prepare_text
    from minitransformer.data.labels import prepare_labels
    from minitransformer.data.named import prepare_named
    from minitransformer.data.pairs import TableFormat, prepare_files
    from minitransformer.data.published_vocabulary import PublishedVocabulary
    from minitransformer.data.vocabulary import Vocabulary

__all__ = [
    "Batch",
    "Corpus",
    "PublishedVocabulary",
    "TableFormat",
    "Vocabulary",
    "batches",
    "prepare_chat",
    "prepare_files",
    "prepare_labels",
    "prepare_named",
    "prepare_text",
]
__getattr__ = on_first_use(
    __name__,
    {
        "data.batching": ["Batch", "batches"],
        "data.chats": ["prepare_chat"],
        "data.corpus": ["Corpus"],
        "data.documents": ["prepare_text"],
        "data.labels": ["prepare_labels"],
        "data.named": ["prepare_named"],
        "data.pairs": ["TableFormat", "prepare_files"],
        "data.published_vocabulary": ["PublishedVocabulary"],
        "data.vocabulary": ["Vocabulary"],
    },
)
