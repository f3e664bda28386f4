import re

import pytest

from tests.lessons.running import printed, row, run_offline

QUESTION, STATEMENT = "Sieht der Hund die Katze?", "Der Hund sieht die Katze."


@pytest.mark.long
def test_the_tiny_t5_learns_to_ask_and_forgets_unless_the_old_task_is_replayed(tmp_path):
    output = run_offline(19, tmp_path)
    assert printed(output, "With the table") == "Der Hund sieht den alten Mann. Der alte Mann sieht den Hund."
    first, second = printed(output, "Without the table").split(". ")
    assert f"{first}." == second

    line = r"  \w+ task: +(\d+) of 16 right. The example: (.*)\n"
    reports = re.findall(rf"^(.+)\n{line}{line}", output.replace("\r", ""), re.M)
    right = {name: (int(new), int(old)) for name, new, _, old, _ in reports}
    examples = {name: (new, old) for name, _, new, _, old in reports}
    assert right["Before fine-tuning"][0] <= 2 and right["Before fine-tuning"][1] >= 13
    assert max(right["From random weights"]) <= 2
    for way in ("Fine-tuned in full", "With adapters"):
        assert right[way][0] >= 10 and right[way][1] <= 2
        assert examples[way] == (QUESTION, QUESTION)
    assert examples["With adapters and replay"] == (QUESTION, STATEMENT)

    assert row(output, "the change")[3] > 2 * row(output, "random numbers")[3]  # at r = 8
    assert row(output, "s = 1")[-1] / row(output, "s = 1")[0] == pytest.approx(64 / 4, rel=0.2)
