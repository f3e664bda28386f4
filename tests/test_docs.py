import dataclasses
import re

from minitransformer import Config
from tests.helpers import ROOT


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.S)
    names = {"__name__": "examples"}
    exec("\n".join(examples), names)
    assert names["weights"]["decoder.1.cross_attention"].ndim == 4


def test_the_settings_page_gives_every_presets_values():
    rows = re.findall(r"^\| `(\w+)` \|(.*)\|$", (ROOT / "docs/settings.md").read_text(encoding="utf-8"), re.M)
    documented = {
        key: [cell.strip().replace(",", "") for cell in cells.split("|")[:4]] for key, cells in rows
    }
    presets = [Config.preset(name) for name in ("toy", "tiny", "base", "big")]
    for field in dataclasses.fields(Config)[1:]:  # vocab_size comes from the data
        assert documented[field.name] == [str(getattr(preset, field.name)) for preset in presets], field.name
