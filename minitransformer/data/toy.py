"""A small English-German grammar, for a corpus that needs no download.

Word-for-word translation fails on it, in three ways:

    gender and case   the old dog sees the cat        der alte Hund sieht die Katze
                      the cat helps the old dog       die Katze hilft dem alten Hund
    verb second       today the cat sleeps            heute schläft die Katze
    verb last         ... if a cow has seen a dog     ..., wenn eine Kuh einen Hund gesehen hat
"""

import random
from typing import NamedTuple

Pair = tuple[str, str]  # English and German

SIZES = {"train": 20_000, "valid": 200, "test": 200}
VOCAB_SIZE = 600

MASCULINE, FEMININE, NEUTER = range(3)
NOUNS = [
    ("dog", "Hund", MASCULINE), ("man", "Mann", MASCULINE), ("bird", "Vogel", MASCULINE),
    ("king", "König", MASCULINE), ("cat", "Katze", FEMININE), ("woman", "Frau", FEMININE),
    ("mouse", "Maus", FEMININE), ("cow", "Kuh", FEMININE), ("child", "Kind", NEUTER),
    ("horse", "Pferd", NEUTER), ("girl", "Mädchen", NEUTER), ("sheep", "Schaf", NEUTER),
]  # fmt: skip
ADJECTIVES = [("small", "klein"), ("big", "groß"), ("old", "alt"), ("young", "jung"), ("clever", "klug")]
ADVERBS = [("today", "heute"), ("now", "jetzt"), ("perhaps", "vielleicht")]
CONJUNCTIONS = [("because", "weil"), ("although", "obwohl"), ("if", "wenn")]

# By case, then gender: the article, and the ending of an adjective that follows it.
DECLENSION = {
    "the": {
        "nominative": [("der", "e"), ("die", "e"), ("das", "e")],
        "accusative": [("den", "en"), ("die", "e"), ("das", "e")],
        "dative": [("dem", "en"), ("der", "en"), ("dem", "en")],
    },
    "a": {
        "nominative": [("ein", "er"), ("eine", "e"), ("ein", "es")],
        "accusative": [("einen", "en"), ("eine", "e"), ("ein", "es")],
        "dative": [("einem", "en"), ("einer", "en"), ("einem", "en")],
    },
}


class Verb(NamedTuple):
    present: Pair
    participle: Pair
    case: str | None  # of its object


VERBS = [
    Verb(("sees", "sieht"), ("seen", "gesehen"), "accusative"),
    Verb(("finds", "findet"), ("found", "gefunden"), "accusative"),
    Verb(("loves", "liebt"), ("loved", "geliebt"), "accusative"),
    Verb(("hears", "hört"), ("heard", "gehört"), "accusative"),
    Verb(("helps", "hilft"), ("helped", "geholfen"), "dative"),
    Verb(("thanks", "dankt"), ("thanked", "gedankt"), "dative"),
    Verb(("sleeps", "schläft"), ("slept", "geschlafen"), None),
    Verb(("sings", "singt"), ("sung", "gesungen"), None),
]


class Clause(NamedTuple):
    """The English, and the German in parts, since their order depends on where the clause stands."""

    english: str
    subject: str
    verb: str
    rest: str  # the object, then the participle


def noun_phrase(rng: random.Random, case: str) -> Pair:
    english, german, gender = rng.choice(NOUNS)
    article = rng.choice(list(DECLENSION))
    german_article, ending = DECLENSION[article][case][gender]
    if rng.random() < 0.4:
        adjective, stem = rng.choice(ADJECTIVES)
        english, german = f"{adjective} {english}", f"{stem}{ending} {german}"
    if article == "a" and english[0] in "aeiou":
        article = "an"
    return f"{article} {english}", f"{german_article} {german}"


def clause(rng: random.Random) -> Clause:
    subject, verb = noun_phrase(rng, "nominative"), rng.choice(VERBS)
    thing = noun_phrase(rng, verb.case) if verb.case else ("", "")
    finite, participle = (
        (("has", "hat"), verb.participle) if rng.random() < 0.35 else (verb.present, ("", ""))
    )
    english = f"{subject[0]} {finite[0]} {participle[0]} {thing[0]}"
    return Clause(english, subject[1], finite[1], f"{thing[1]} {participle[1]}")


def sentence(rng: random.Random) -> Pair:
    main = clause(rng)
    english, german = main.english, f"{main.subject} {main.verb} {main.rest}"
    kind = rng.random()
    if kind < 0.3:  # after an adverb, the verb stays second
        adverb = rng.choice(ADVERBS)
        english, german = f"{adverb[0]} {english}", f"{adverb[1]} {main.verb} {main.subject} {main.rest}"
    elif kind < 0.7:  # after a conjunction, it goes last
        conjunction, second = rng.choice(CONJUNCTIONS), clause(rng)
        english += f" {conjunction[0]} {second.english}"
        german = f"{german.rstrip()}, {conjunction[1]} {second.subject} {second.rest} {second.verb}"
    return _written(english), _written(german)


def _written(words: str) -> str:
    return words[0].upper() + " ".join(words.split())[1:] + "."


def splits() -> dict[str, list[Pair]]:
    """The same corpus every time. No sentence occurs twice, in one split or across them."""
    rng = random.Random(0)
    distinct: dict[str, str] = {}
    while len(distinct) < sum(SIZES.values()):
        distinct.update([sentence(rng)])
    pairs = list(distinct.items())
    rng.shuffle(pairs)  # the short ones were all found early
    return {split: [pairs.pop() for _ in range(size)] for split, size in SIZES.items()}
