// From what a reader types to the words of the page, and to the topics that are about them.

const MAIN_SHARE = 0.1; // of a word's uses, from which a topic counts as the word's
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const SHORTEST_PART = 3; // letters, in a compound such as "healthcare"

/** Without case, accents, or the vowel points of Hebrew and Arabic. */
function folded(text) {
  const marks = /[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670]/g;
  return text.normalize("NFKD").replace(marks, "").toLowerCase().replaceAll("_", " ");
}

/** The words of a query, as the default tokeniser makes them. */
function prepared(text) {
  const token = /(?:\p{L}\.){2,}|[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:(?:['_]|(?<=\d)[.,/:](?=\d))[\p{L}\p{M}\p{N}]+)*/gu;
  return text.normalize("NFKC").toLowerCase().replace(/[\u2019\u02bc]/g, "'").replaceAll("i\u0307", "i").match(token) ?? [];
}

/** The fewest letters that must be added, dropped, changed or swapped with the next to make one word of the other. */
function edits(a, b) {
  const rows = [[...Array(b.length + 1).keys()]];
  for (let i = 0; i < a.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < b.length; j++) {
      const swap = i && j && a[i] === b[j - 1] && a[i - 1] === b[j] ? rows[i - 1][j - 1] + 1 : Infinity;
      row.push(Math.min(row[j] + 1, rows[i][j + 1] + 1, rows[i][j] + (a[i] !== b[j]), swap));
    }
    rows.push(row);
  }
  return rows.at(-1).at(-1);
}

function isASlipAway(spelling, typed) {
  const slips = typed.length < 4 ? 0 : typed.length < 8 ? 1 : 2;
  return Math.abs(spelling.length - typed.length) <= slips && edits(spelling, typed) <= slips;
}

/** The words of the page, by any spelling. */
class Lexicon {
  constructor({ words, stopWords }) {
    this.entries = new Map(words.map((entry) => [entry.word, entry]));
    this.stopWords = new Set(stopWords);
    this.spellings = words.toSorted((a, b) => b.tokens - a.tokens).map((entry) => [folded(entry.word), entry]);
    this.bySpelling = new Map(this.spellings.toReversed()); // the most frequent wins
  }

  /** The word that was typed: as it is, as the tokeniser would make it, or with marks that were left out. */
  find(text) {
    const spelt = prepared(text).join("_");
    return this.entries.get(text) ?? this.entries.get(spelt) ?? this.bySpelling.get(folded(spelt));
  }

  /** The words that one typed word is made of, or else the nearest to it. */
  guesses(typed) {
    if (this.bySpelling.has(typed)) return [this.bySpelling.get(typed)];
    if (this.stopWords.has(typed)) return [];
    if (UNSPACED.test(typed)) {
      const inside = this.spellings.filter(([spelling]) => spelling && typed.includes(spelling));
      const isLongest = ([own]) => !inside.some(([other]) => other !== own && other.includes(own));
      return inside.filter(isLongest).map(([, entry]) => entry);
    }
    for (let cut = SHORTEST_PART; cut <= typed.length - SHORTEST_PART; cut++) {
      const halves = [typed.slice(0, cut), typed.slice(cut)];
      const phrase = this.bySpelling.get(halves.join(" "));
      if (phrase) return [phrase];
      if (halves.every((half) => this.bySpelling.has(half))) return halves.map((half) => this.bySpelling.get(half));
    }
    return this.spellings.find(([spelling]) => isASlipAway(spelling, typed))?.slice(1) ?? [];
  }

  /** Words that are a part of the text, then those that begin so, are a slip away, or have it inside. */
  near(text) {
    const parts = prepared(text).map(folded);
    const wanted = parts.join(" ") || text;
    const guessed = new Set(parts.flatMap((part) => this.guesses(part)));
    const rank = ([spelling, entry]) => {
      if (entry.word === text || spelling === wanted) return 1;
      if (parts.includes(spelling)) return 2;
      if (spelling.startsWith(wanted)) return 3;
      if (guessed.has(entry) || isASlipAway(spelling, wanted)) return 4;
      return spelling.includes(wanted) ? 5 : 0;
    };
    const found = this.spellings.map((pair) => [pair[1], rank(pair)]).filter(([, place]) => place);
    return found.sort((a, b) => a[1] - b[1]).map(([entry]) => entry);
  }
}

const ownWords = (topic) => [...prepared(topic.name ?? ""), ...topic.words];

/**
 * How much a topic is about one word, and why. A large topic has a share of any word's uses, so that counts for less.
 * A word that the page lacks may be another's start, or a topic's number.
 */
function evidence(topic, word, entry) {
  const spelling = folded(word);
  const isMeant = (part) => (entry ? [part, `${part}s`].includes(spelling) : part.startsWith(spelling));
  const rank = ownWords(topic).map(folded).findIndex((own) => [own, ...own.split(" ")].some(isMeant));
  const place = entry?.topics.indexOf(topic.id) ?? -1;
  const share = place < 0 ? 0 : entry.shares[place];
  const strength = share / Math.sqrt(100 * topic.share) + (rank < 0 ? 0 : 1 / (2 + rank));
  if (place === 0 || share >= MAIN_SHARE) return { strength, why: [`${percent(share)} of “`, isolated(word), "”"] };
  if (rank >= 0) return { strength, why: ["“", isolated(ownWords(topic)[rank]), "” is a top word"] };
  return !entry && `${topic.id}` === word ? { strength: 1, why: ["its number"] } : { strength };
}

/** The topics that match the most words of the text, best first, each with its reasons. A quotation counts for little. */
function matchingTopics(text, topics, lexicon) {
  const typed = prepared(text);
  const whole = lexicon.find(text.trim());
  const beginsAWord = (word) => topics.some((topic) => evidence(topic, word).why);
  const meant = (word) =>
    !lexicon.find(word) && !lexicon.stopWords.has(word) && beginsAWord(word) ? [{ word }] : lexicon.guesses(folded(word));
  const wanted = whole ? [whole] : typed.flatMap(meant);
  const spaced = (words) => ` ${words.join(" ")} `;
  const hasPhrase = ([, ...parts]) => spaced(prepared(parts.join(""))).includes(spaced(typed));

  const matches = topics.map((topic) => {
    const found = wanted.map(({ word }) => evidence(topic, word, lexicon.entries.get(word)));
    const reasons = found.map(({ why }) => why).filter(Boolean);
    const nQuoting = typed.length > 1 ? topic.passages.filter(hasPhrase).length : 0;
    const nMatched = nQuoting ? Math.max(wanted.length, 1) : reasons.length;
    if (nQuoting) reasons.push(`in ${nQuoting} of its passages`);
    const score = found.reduce((product, { strength }) => product * (strength + 0.01), 1 + nQuoting / 5);
    return { topic, reasons, nMatched, score };
  });
  const most = Math.max(1, ...matches.map(({ nMatched }) => nMatched));
  const best = matches.filter(({ nMatched }) => nMatched === most).sort((a, b) => b.score - a.score);
  return new Map(best.map(({ topic, reasons }) => [topic, reasons]));
}
