"""Lesson 11's two paths. test_lessons.py only sees that it runs without data."""

import json

import pytest

from tests.lessons.running import LESSONS, run_lesson, saved_pictures

(LESSON,) = (lesson for lesson in LESSONS if lesson.name.startswith("11_"))


@pytest.mark.parametrize("data", [None, "no-such-folder"], ids=["offline", "wrong folder"])
@pytest.mark.extras
def test_without_data_it_says_how_to_get_some_and_keeps_no_run(tmp_path, data):
    environment = {"LESSON_STEPS": "2"} | ({"MINITRANSFORMER_DATA": data} if data else {})
    output = run_lesson(LESSON, tmp_path, environment=environment)
    assert (data or "cannot be reached") in output
    assert "github.com/multi30k/dataset" in output and "MINITRANSFORMER_DATA" in output
    assert "checked: our mean of 2 checkpoints" in output
    assert not (tmp_path / "runs").exists()


@pytest.mark.long
def test_with_data_it_trains_averages_and_goes_on_when_run_again(tmp_path, real_data):
    def run(steps):
        environment = {"MINITRANSFORMER_DATA": str(real_data.resolve()), "LESSON_STEPS": str(steps)}
        return run_lesson(LESSON, tmp_path, environment=environment)

    def logged():
        lines = (tmp_path / "runs/lesson-11/run/log.jsonl").read_text().splitlines()
        return [entry for entry in map(json.loads, lines) if "loss" in entry]

    output = run(2)
    assert "multi30k: 29,000 training pairs" in output and "not to hand" not in output
    assert "checked: our mean of 2 checkpoints" in output
    assert [path.stem for path in saved_pictures(output)] == ["11_padding", "11_training", "11_averaging"]
    before = logged()

    assert "checked: our mean of 3 checkpoints" in run(3)
    assert logged()[:2] == before and len(logged()) == 3
    assert (tmp_path / "runs/lesson-11/averaged/model.safetensors").is_file()
