// Search the SECTIONS that search_sections.py wrote. The Stemmer and the stopwords are Sphinx's.
"use strict";

const MOST = 40; // results to show
const WORD = /[\p{L}\p{N}]+/gu;
const START = String.raw`(?:(?<![\p{L}\p{N}])|(?<=\p{Ll})(?=\p{Lu}))`; // of a word, or of Norm in LayerNorm
const GAP = String.raw`[^\p{L}\p{N}]?`;
// A word that readers type, and the one that our pages have for it.
const OUR_WORDS = new Map(Object.entries({ instal: "setup", kv: "cache", lr: "learningrate", rope: "rotary" }));
const FLAG = /(?<=^|\s)(?:--|[–—])([\w-]+)/; // a phone may have turned its two hyphens into a dash
const stemmer = new Stemmer();

const lettersOf = (text) => text.match(WORD).join("").toLowerCase();

// The letters that a word's forms begin with: "normalization", "normalises" and "norm" all give "norm".
function root(word) {
  const american = lettersOf(word).replace(/is(e|ing|ation)/, "iz$1");
  const stem = american.match(/^.{4,}iz/)?.[0] ?? stemmer.stemWord(american); // a tokeniser is not a token
  return stem.replace(/normal(iz)?$/, "norm").replace(/(?<=....)i$/, ""); // the stem of "query" is "queri"
}

// A gap may come between any two letters, so "setup" finds "Set-up", and "LayerNorm" finds "layer norm".
function spelling(letters) {
  const cases = [...letters].map((letter) => `[${letter.replace(/[sz]/, "szSZ")}${letter.toUpperCase()}]`);
  const ending = letters.length > 3 ? String.raw`\p{Ll}*` : String.raw`(?:e?s|.?ed|.?ing)?(?![\p{Ll}\p{N}])`;
  return START + cases.join(GAP) + ending;
}

// A flag finds only that flag, and a word finds all its forms.
function pattern(word) {
  if (FLAG.test(word)) return new RegExp(String.raw`(?<![\w-])--${word.match(FLAG)[1]}(?![\w-])`, "gu");
  return new RegExp([root(word), OUR_WORDS.get(root(word))].filter(Boolean).map(spelling).join("|"), "gu");
}

const count = (text, term) => text.match(term)?.length ?? 0;

// A heading, or a name that the section defines, counts for more than its text.
function strength({ page, heading, defines, text }, term) {
  const [has, uses] = [(part) => Math.sign(count(part, term)), count(text, term)];
  return Math.max(2 * has(heading), has(defines)) + has(page) + (2 * uses) / (uses + 2);
}

// The course comes first, and source code last. But the place to look up a flag is under its command.
function weight(link, query) {
  if (FLAG.test(query) && link.startsWith("source/docs/commands.")) return 3;
  return /\.\w+\.html/.test(link) ? 0.5 : /^(\d|course|lab)/.test(link) ? 1.5 : 1;
}

// Every term must be there. The whole query, just as it was typed, counts once more.
function score(section, terms, whole) {
  const scores = terms.map((term) => strength(section, term));
  return scores.includes(0) ? 0 : scores.reduce((sum, each) => sum + each, strength(section, whole));
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// About 40 words, from just before the first match.
function excerpt(text, terms) {
  const hits = new RegExp(`(${terms.map((term) => term.source).join("|")})`, "u");
  const words = text.split(" ");
  const start = Math.max(0, text.slice(0, Math.max(0, text.search(hits))).split(" ").length - 10);
  const parts = words.slice(start, start + 40).join(" ").split(hits); // every second part is a match
  const shown = parts.map((part, place) => (place % 2 ? element("mark", {}, part) : part));
  return element("p", {}, start ? "… " : "", ...shown, start + 40 < words.length ? " …" : "");
}

function search(query) {
  const words = query.split(/\s+/).filter((word) => word.match(WORD));
  if (!words.length) return "Type some words, and press Enter.";
  const telling = words.filter((word) => !new Set(stopwords).has(word.toLowerCase()));
  const isKnown = (word) => {
    const term = pattern(word);
    return SECTIONS.some((section) => strength(section, term));
  };
  const terms = (telling.length ? telling : words)
    .flatMap((word) => (FLAG.test(word) || isKnown(word) ? word : word.match(WORD))) // gpu-training is two
    .map(pattern);
  const whole = FLAG.test(query) ? terms[0] : new RegExp(spelling(lettersOf(query)), "gu");
  const found = SECTIONS.map((each) => ({ ...each, score: weight(each.link, query) * score(each, terms, whole) }))
    .filter((section) => section.score)
    .sort((a, b) => b.score - a.score);
  for (const { link, page, heading, text } of found.slice(0, MOST)) {
    const title = element("a", { href: link }, page === heading ? page : `${page} › ${heading}`);
    document.getElementById("results").append(element("li", {}, title, excerpt(text, terms)));
  }
  if (!found.length) return "No section has all of those words.";
  return found.length > MOST ? `The best ${MOST} of ${found.length} sections:` : `Sections found: ${found.length}`;
}

const query = new URLSearchParams(location.search).get("q") ?? "";
for (const box of document.querySelectorAll("input[name=q]")) box.value = query;
document.getElementById("found").textContent = search(query);
