// The search for a word, and one word.

const MOST_LISTED = 200;

class WordsView {
  constructor(page) {
    this.page = page;
    this.column = 0;
    const listed = [
      { name: "Word", show: (entry) => isolated(entry.word), isText: true },
      { name: "Uses", show: (entry) => count(entry.tokens) },
      { name: "Senses", show: (entry) => page.senses.get(entry.word)?.senses.length ?? "" },
    ];
    this.list = new PickList(byId("word-list"), listed, (entry) => this.pick(entry));
    this.search("");
  }

  /** The word itself first, then those that begin so, then those that have it inside. */
  matches(text) {
    this.spellings ??= this.page.content.words.map((entry) => [entry, folded(entry.word)]);
    const wanted = folded(text);
    const rank = ([entry, spelling]) => {
      if (entry.word === text) return 0;
      if (spelling === wanted) return 1;
      return spelling.startsWith(wanted) ? 2 : 3;
    };
    const found = this.spellings.filter(([, spelling]) => spelling.includes(wanted));
    return found.sort((a, b) => rank(a) - rank(b) || b[0].tokens - a[0].tokens).map(([entry]) => entry);
  }

  search(text) {
    const { senses, words } = this.page.content;
    const offered = senses.length ? senses.map(({ word }) => this.page.words.get(word)) : words;
    const found = text ? this.matches(text) : offered;
    const isOffer = !text && senses.length > 0;
    const listed = isOffer ? found : found.slice(0, MOST_LISTED);
    let status = `${found.length} found`;
    if (listed.length < found.length) status = `The first ${listed.length} of ${count(found.length)}`;
    if (isOffer) status = `Words with senses on this page: ${found.length}. Search for any other.`;
    fill(byId("word-count"), status);
    this.list.show(listed);
    if (found.length) this.pick(found[0]);
    else fill(byId("word"), element("h2", { dir: "auto" }, text), element("p", { class: "notice" }, this.whyAbsent()));
  }

  whyAbsent() {
    const { words, corpus } = this.page.content;
    const dropped = "It may be a stop word, or too rare to have been kept.";
    if (words.length === corpus.words) return `The model does not have this word. ${dropped}`;
    const cure = "If the model has it, pass it in words=[…] to explore().";
    return `This word is not among the ${count(words.length)} on this page. ${cure}`;
  }

  pick(entry) {
    this.list.mark(entry);
    const found = this.page.senses.get(entry.word);
    const part = (heading, order, body) => element("div", {}, element("h3", {}, `${heading} `, quiet(order)), body);
    const neighbours = part("Neighbours", "by cosine", this.page.wordChips(entry.neighbours, entry.cosines));
    const topics = part("Topics", "by probability", this.page.topicLinks(entry.topics, entry.membership));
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
    const why = "This word's senses are not on the page. To add them, make it again with ";
    return element("p", { class: "notice" }, why, call, ".");
  }

  senses({ senses, shares }) {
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
    const view = (column) => {
      this.column = column;
      if (!shares[column]) return element("p", { class: "notice" }, "The word is in fewer than two of these groups.");
      const allSeries = shares[column].map((series, i) => {
        const unstable = isUnstable(senses[i].stability, stable.sense);
        const words = shortened(senses[i].words.slice(0, 2).join(", "), 30);
        return { ...series, isUnstable: unstable, name: `${name(i)}: ${words}${unstable ? " (unstable)" : ""}` };
      });
      return sharesView(allSeries, columns[column], unit);
    };
    return [
      shares.length > 0 && byColumn("Shares of the senses", columns.slice(0, shares.length), this.column, view),
      element("div", { class: "columns" }, senses.map(card)),
    ];
  }
}
