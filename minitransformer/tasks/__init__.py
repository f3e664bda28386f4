"""What is learned, one file each. The trainer knows none of them, and takes a user's own in the same way."""

from minitransformer.data import Corpus
from minitransformer.tasks.parsing import Parsing
from minitransformer.tasks.text import Text
from minitransformer.tasks.translation import Translation
from minitransformer.training.task import Task
from minitransformer.training.validation import Validation

__all__ = ["Parsing", "Task", "Text", "Translation", "Validation"]


def task_for(data: Corpus) -> type[Task]:
    if data.name == "text":
        return Text
    return Parsing if data.vocabulary.is_for_trees else Translation
