// The search for a word, and one word.

const MOST_LISTED = 200;

const MOST_OFFERED = 12;

/** The fewest letters that must be added, dropped or changed to make one word of the other. */
function edits(a, b) {
  let row = [...Array(b.length + 1).keys()];
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) next.push(Math.min(next[j] + 1, row[j + 1] + 1, row[j] + (a[i] !== b[j])));
    row = next;
  }
  return row.at(-1);
}

class WordsView {
  constructor(page) {
    this.page = page;
    const listed = [
      { name: "Word", show: (entry) => isolated(entry.word), style: "text" },
      { name: "Uses", show: (entry) => count(entry.tokens) },
      { name: "Senses", show: (entry) => page.senses.get(entry.word)?.senses.length ?? "" },
    ];
    this.list = new PickList(byId("word-list"), listed, ({ word }) => {
      page.address.go({ search: this.text, word, by: this.view.by });
      if (matchMedia("(max-width: 720px)").matches) page.focus("word");
    });
  }

  /** The word that was typed, as it is or as the tokeniser would make it. Never another. */
  find(text) {
    const { words, content } = this.page;
    const spelt = prepared(text).join("_");
    return words.get(text) ?? words.get(spelt) ?? content.words.find(({ word }) => word.toLowerCase() === spelt);
  }

  /** Words that are a part of the text, then those that begin so, are a slip away, or have it inside. */
  near(text) {
    this.spellings ??= this.page.content.words.map((entry) => [entry, folded(entry.word)]);
    const parts = prepared(text).map(folded);
    const wanted = parts.join(" ") || text;
    const slips = wanted.length < 4 ? 0 : wanted.length < 8 ? 1 : 2;
    const rank = ([entry, spelling]) => {
      if (entry.word === text || spelling === wanted || parts.includes(spelling)) return 1;
      if (spelling.startsWith(wanted)) return 2;
      if (Math.abs(spelling.length - wanted.length) <= slips && edits(spelling, wanted) <= slips) return 3;
      return spelling.includes(wanted) ? 4 : 0;
    };
    const found = this.spellings.map((pair) => [pair[0], rank(pair)]).filter(([, place]) => place);
    return found.sort((a, b) => a[1] - b[1] || b[0].tokens - a[0].tokens).map(([entry]) => entry);
  }

  show(view) {
    const text = view.search ?? view.word ?? "";
    if (text !== this.text) this.search(text);
    if (byId("search").value.trim() !== text) byId("search").value = text;
    Object.assign(this, { text, view });
    const asked = view.word ?? text;
    const entry = asked ? this.find(asked) : this.list.items[0];
    this.list.mark(entry);
    this.list.reveal();
    if (entry) return this.detail(entry);
    const offered = this.list.items.slice(0, MOST_OFFERED).map(({ word }) => word);
    fill(
      byId("word"),
      element("h2", { dir: "auto" }, asked),
      element("p", { class: "notice" }, this.whyAbsent()),
      offered.length > 0 && [element("h3", {}, "Did you mean"), this.page.wordChips(offered)],
    );
  }

  search(text) {
    const { senses, words } = this.page.content;
    const offered = senses.length ? senses.map(({ word }) => this.page.words.get(word)) : words;
    const found = text ? this.near(text) : offered;
    const isOffer = !text && senses.length > 0;
    const listed = isOffer ? found : found.slice(0, MOST_LISTED);
    let status = `${found.length} found`;
    if (listed.length < found.length) status = `The first ${listed.length} of ${count(found.length)}`;
    if (isOffer) status = `Words with senses on this page: ${found.length}. Search for any other.`;
    fill(byId("word-count"), status);
    this.list.show(listed);
  }

  whyAbsent() {
    const { words, corpus } = this.page.content;
    const dropped = "It may have been left out for being very common or very rare.";
    if (words.length === corpus.words) return `The model does not have this word. ${dropped}`;
    return `This word is not among the ${count(words.length)} on this page. ${dropped}`;
  }

  detail(entry) {
    const found = this.page.senses.get(entry.word);
    const part = (heading, order, body) => element("div", {}, element("h3", {}, `${heading} `, quiet(order)), body);
    const rest = entry.membership.reduce((left, share) => left - share, 1);
    const neighbours = part("Neighbours", "by cosine", this.page.wordChips(entry.neighbours, entry.cosines));
    const topics = part("Main topics", "by probability", [
      this.page.topicLinks(entry.topics, entry.membership),
      rest >= 0.005 && element("p", { class: "quiet" }, `The other ${percent(rest)} is spread over further topics.`),
    ]);
    const facts = [fact("Uses", count(entry.tokens)), found ? fact("Senses", found.senses.length) : null];
    fill(
      byId("word"),
      element("h2", {}, isolated(entry.word)),
      element("p", { class: "facts" }, facts),
      element("div", { class: "columns" }, entry.neighbours.length > 0 && neighbours, topics),
      found ? this.senses(found) : this.withoutSenses(entry.word),
    ).scrollTop = 0;
  }

  withoutSenses(word) {
    const call = element("code", {}, `fit.explore(words=[${JSON.stringify(word)}])`);
    const why = "This word's senses are not on the page. Whoever made it can add them with ";
    return element("p", { class: "notice" }, why, call, ".");
  }

  senses({ word, senses, shares }) {
    const { columns, unit, stable } = this.page.content;
    const name = (i) => `Sense ${i}`;
    const card = (sense, i) => {
      const facts = [
        fact("Share", percent(sense.share)),
        fact("Uses", count(sense.tokens)),
        stabilityFact(sense.stability, stable.sense),
      ];
      return element(
        "section",
        { class: "sense", style: seriesColour(i) },
        element("h4", {}, senses.length > 1 ? name(i) : "One sense"),
        element("p", { class: "facts" }, facts),
        this.page.wordChips(sense.words),
        sense.passages.map(quotation),
      );
    };
    const column = Math.min(this.page.columnOf(this.view), shares.length - 1);
    const choose = (by) => this.page.address.go({ ...this.view, word, by });
    const view = () => {
      if (!shares[column]) return element("p", { class: "notice" }, "The word is in fewer than two of these groups.");
      const allSeries = shares[column].map((series, i) => {
        const unstable = isUnstable(senses[i].stability, stable.sense);
        const words = shortened(senses[i].words.slice(0, 2).join(", "), 30);
        return { ...series, isUnstable: unstable, name: `${name(i)}: ${words}${unstable ? " (unstable)" : ""}` };
      });
      return sharesView(allSeries, columns[column], unit, `Senses of “${word}”`);
    };
    return [
      shares.length > 0 && byColumn("Shares of the senses", columns.slice(0, shares.length), column, view(), choose),
      element("div", { class: "columns" }, senses.map(card)),
    ];
  }
}
