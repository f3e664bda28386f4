"""Write the rows of minitransformer/data/languages.tsv. It needs `pip install "langcodes[data]"`.

python -m tests.data.language_table
"""

import itertools
from collections import defaultdict
from string import ascii_lowercase

import langcodes
from langcodes import data_dicts
from langcodes.registry_parser import parse_registry
from language_data.names import load_trie
from language_data.util import data_filename

from minitransformer.data.languages import TABLE_FILE


def standard(tag):
    return langcodes.standardize_tag(tag, macro=True)


def spellings(length):
    return map("".join, itertools.product(ascii_lowercase, repeat=length))


def codes_by_tag():
    """Every code of a language, and each longer tag that has a shorter form or a script of its own."""
    longer = [f"{language}-{script}" for language, script in data_dicts.DEFAULT_SCRIPTS.items()]
    longer += [tag for tag in data_dicts.LANGUAGE_REPLACEMENTS if "-" in tag]
    longer += [
        tag
        for tag in data_dicts.LIKELY_SUBTAGS
        if "-" in tag and not tag.startswith("und") and len(tag.rpartition("-")[2]) == 2
    ]
    codes = defaultdict(list)
    for entry in parse_registry():
        if entry["Type"] == "extlang":  # as in zh-yue
            longer.append(f"{entry['Prefix'][0]}-{entry['Subtag']}")
    for code in filter(langcodes.tag_is_valid, [*spellings(3), *spellings(2), *longer]):
        codes[standard(code)].append(code.lower())
    for script in ("Latn", "Cyrl"):  # Serbo-Croatian's codes stand for sr-Latn, and may name a script again
        codes[f"sr-{script}"].append(f"sr-latn-{script.lower()}")
    return codes


def names_by_tag():
    names = defaultdict(list)
    for name, code in sorted(load_trie(data_filename("trie/und/name_to_language.marisa")).items()):
        # A label has at most three words, and some of Wiktionary's codes are no tags.
        if len(name.split()) <= 3 and langcodes.tag_is_valid(code.decode()):
            names[standard(code.decode())].append(name)
    return names


def language_rows():
    codes, names = codes_by_tag(), names_by_tag()
    for tag in sorted(codes.keys() | names.keys()):
        language = langcodes.get(tag)
        others = [code for code in codes[tag] if code != tag.lower()]
        others.sort(key=lambda code: code != language.to_alpha3())
        script = language.maximize().script
        yield tag, " ".join(others), script, language.language_name(), "|".join(names[tag])


def subtag_rows():
    """Scripts, regions and variants. An older code, such as UK, is listed under the present one."""
    variants = [entry["Subtag"] for entry in parse_registry() if entry["Type"] == "variant"]
    codes = defaultdict(list)
    for code in filter(str.isalpha, [*sorted(data_dicts.ALL_SCRIPTS), *spellings(2), *variants]):
        if langcodes.tag_is_valid(f"mul-{code}"):
            codes[standard(f"mul-{code}").removeprefix("mul")].append(f"-{code.lower()}")
    for subtag, found in codes.items():
        others = [code for code in found if code != subtag.lower()]
        yield subtag, " ".join(others), subtag[1:] if subtag.istitle() else "", "", ""


if __name__ == "__main__":
    credits = [line for line in TABLE_FILE.read_text("utf-8").split("\n") if line.startswith("#")]
    rows = map("\t".join, [*language_rows(), *subtag_rows()])
    TABLE_FILE.write_text("\n".join([*credits, *rows, ""]), "utf-8", newline="\n")
