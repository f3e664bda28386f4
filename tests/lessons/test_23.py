import re

import pytest

from tests.lessons.running import printed, run_offline


def row(output, label):
    """The numbers in the last row of a table that has this label."""
    *_, last = re.findall(rf"^  {re.escape(label)}((?: +[-+\d.]+)+)\s*$", output, re.M)
    return [float(number) for number in last.split()]


@pytest.mark.long
def test_one_reward_rises_and_another_is_gamed(tmp_path):
    output = run_offline(23, tmp_path)
    names = "After imitation", r"After DPO on \d+ pairs", "REINFORCE with no baseline", "GRPO"
    imitation, dpo, no_baseline, grpo = (int(printed(output, name).partition("%")[0]) for name in names)
    assert dpo > imitation + 30 and grpo > max(imitation, no_baseline) + 25

    assert row(output, "without σ(-m)") == [1, 0, 0]
    chosen, rejected = map(float, re.search(r"chosen +rejected\s+(\S+) +(\S+)", output).groups())
    assert -rejected > 2 * abs(chosen)  # the margin comes mostly from the rejected answers

    plain, centred = row(output, "no baseline"), row(output, "baseline")
    assert (
        plain[0] < 1.3 * centred[0] < plain[1] < plain[2] / 30
    )  # it gains nothing until rewards are shifted

    reward, right, guesses, kl = row(output, "β = 0")
    assert reward > 0.9 and right < 0.1 and guesses > 3
    _, held_right, held_guesses, held_kl = row(output, "β = 0.2")
    assert imitation < 100 * held_right < grpo and held_guesses < 2 and held_kl < kl / 4
