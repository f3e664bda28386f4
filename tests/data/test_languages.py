"""Languages from their codes and names, by our own table."""

import pytest

from minitransformer.data.languages import language_and_script, language_name, language_of, three_letter_code

CODES = {
    "en": "en", "swa": "sw", "ger": "de", "bbj": "bbj", "iw": "he", "cmn": "zh", "zh-yue": "yue",
    "eng_Latn": "en", "zho_Hant": "zh-Hant", "hbs_Cyrl": "sr-Cyrl", "por_br": "pt-BR", "en-UK": "en-GB",
    "translation.de": "de", "en_tok": "en",
}  # fmt: skip
NAMES = {
    "German": "de", "Deutsch": "de", "allemand": "de", "德语": "de", "Kiswahili": "sw", "Ghomala": "bbj",
    "Brazilian Portuguese": "pt-BR", "english_text": "en", "English (US)": "en-US", "Deutscher Text": "de",
}  # fmt: skip
NEITHER = dict.fromkeys(["", "source", "xx", "en_name", "en_de_fr", "user_id", "German, please."])


@pytest.mark.parametrize(("label", "tag"), (CODES | NAMES | NEITHER).items())
def test_a_label_gives_its_language(label, tag):
    assert language_of(label) == tag


def test_a_region_is_the_same_language_unless_it_has_another_script():
    tags = "en-US", "en-GB", "zh", "zh-CN", "zh-TW", "zh-Hant", "zh-Hans-TW"
    expected = "en-Latn", "en-Latn", "zh-Hans", "zh-Hans", "zh-Hant", "zh-Hant", "zh-Hans"
    assert tuple(map(language_and_script, tags)) == expected


def test_english_names_and_three_letter_codes():
    assert list(map(language_name, ["de", "pt-BR", "xx"])) == ["German", "Portuguese", "xx"]
    assert list(map(three_letter_code, ["de", "hi", "isl", "xx"])) == ["deu", "hin", "isl", "xx"]
