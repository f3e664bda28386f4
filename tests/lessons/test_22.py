import re

import pytest

from tests.lessons.running import run_offline


def answers(output, name):
    block = re.search(rf"^{name}\n((?:  .*\n)+)", output.replace("\r", ""), re.M)[1]
    return [re.split(r"(?<=[?.])  +", line, maxsplit=1)[1] for line in block.splitlines()]


@pytest.mark.long
def test_the_tiny_model_learns_to_answer_and_needs_both_the_end_and_the_mask(tmp_path):
    output = run_offline(22, tmp_path)
    assert "[The] [capital] [of] [France] [is] [Paris] [.] [<end>]" in output and "[What]" not in output

    wanted = ["The capital of France is Paris.", "The opposite of up is down.", "The plural of dog is dogs."]
    assert not any(answer.endswith("<end>") for answer in answers(output, "The base model"))
    assert answers(output, "Fine-tuned")[::5] == [f"{answer}<end>" for answer in wanted]
    for answer, start in zip(answers(output, "Never shown the end"), wanted, strict=True):
        assert answer.startswith(start) and answer.endswith("…")

    def count(name, cities):
        return sum(city in answer for city, answer in zip(cities, answers(output, name), strict=True))

    right, wrong = ["Rome", "Madrid", "Berlin"], ["Milan", "Barcelona", "Munich"]
    assert count("With the mask", right) >= 2 and count("With the mask", wrong) == 0
    assert count("Without the mask", wrong) >= 2
