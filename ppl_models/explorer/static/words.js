// The search for a word, and one word.

const MOST_LISTED = 200;
const MOST_OFFERED = 12;

class WordsView {
  constructor(page) {
    this.page = page;
    const listed = [
      { name: "Word", show: (entry) => isolated(entry.word), style: "text" },
      { name: "Uses", show: (entry) => count(entry.tokens) },
      { name: "Senses", show: (entry) => page.senses.get(entry.word)?.senses.length ?? "" },
    ];
    this.list = new PickList(byId("word-list"), listed, ({ word }, key) => {
      page.address.pick({ search: this.text, word, by: this.view.by }, key);
      if (key !== "arrow" && matchMedia("(max-width: 720px)").matches) page.focus("word");
    });
  }

  show(view) {
    const text = view.search ?? view.word ?? "";
    if (text !== this.text) this.search(text);
    if (byId("search").value.trim() !== text) byId("search").value = text;
    Object.assign(this, { text, view });
    const asked = view.word ?? text;
    const entry = asked ? this.page.lexicon.find(asked) : this.list.items[0];
    this.list.mark(entry);
    this.list.reveal();
    if (entry) return this.detail(entry);
    const offered = this.list.items.slice(0, MOST_OFFERED).map(({ word }) => word);
    fill(
      byId("word"),
      element("h2", { dir: "auto" }, asked),
      element("p", { class: "notice" }, this.whyAbsent(asked)),
      offered.length > 0 && [element("h3", {}, "Did you mean"), this.page.wordChips(offered)],
    );
  }

  search(text) {
    const { senses, words } = this.page.content;
    const offered = senses.length ? senses.map(({ word }) => this.page.words.get(word)) : words;
    const found = text ? this.page.lexicon.near(text) : offered;
    const isOffer = !text && senses.length > 0;
    const listed = isOffer ? found : found.slice(0, MOST_LISTED);
    let status = `${found.length} found`;
    if (listed.length < found.length) status = `The first ${listed.length} of ${count(found.length)}`;
    if (isOffer) status = `Words with senses on this page: ${found.length}. Search for any other.`;
    fill(byId("word-count"), status);
    this.list.show(listed);
  }

  whyAbsent(text) {
    const { words, corpus } = this.page.content;
    if (this.page.lexicon.stopWords.has(prepared(text).join(" "))) return "This is a stop word, which was left out of the text.";
    const dropped = "It may have been left out for being very common or very rare.";
    if (words.length === corpus.words) return `The model does not have this word. ${dropped}`;
    return `This word is not among the ${count(words.length)} on this page. ${dropped}`;
  }

  detail(entry) {
    const found = this.page.senses.get(entry.word);
    const part = (heading, order, body) => element("div", {}, element("h3", {}, `${heading} `, quiet(order)), body);
    const rest = entry.shares.reduce((left, share) => left - share, 1);
    const neighbours = part("Neighbours", "by cosine", this.page.wordChips(entry.neighbours, entry.cosines));
    const topics = part("Main topics", "by share of its uses", [
      this.page.topicLinks(entry.topics, entry.shares),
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
