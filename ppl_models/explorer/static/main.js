// The page as a whole: its three views, and the links between them.

const VIEWS = ["topics", "words", "about"];

class Explorer {
  constructor(content) {
    this.content = content;
    // Maps and not objects, because a word can be "__proto__".
    this.topics = new Map(content.topics.map((topic) => [topic.id, topic]));
    this.lexicon = new Lexicon(content);
    this.words = this.lexicon.entries;
    this.senses = new Map(content.senses.map((entry) => [entry.word, entry]));
    this.describe();
    this.topicsView = new TopicsView(this);
    this.wordsView = new WordsView(this);

    this.address = new Address((view) => this.show(view));
    this.last = { topics: {}, words: { view: "words" }, about: { view: "about" } }; // where each tab leads back to

    for (const name of VIEWS) byId(`show-${name}`).addEventListener("click", () => this.address.go(this.last[name]));
    const lookUp = () => {
      const isTyping = "search" in this.address.view && !("word" in this.address.view);
      this.address.go({ view: "words", search: byId("search").value.trim(), by: this.last.words.by }, isTyping);
    };
    byId("search").addEventListener("input", lookUp);
    byId("search").addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Enter") {
        lookUp();
        this.address.keep();
      }
      if (event.key === "ArrowDown") {
        event.preventDefault();
        byId("word-list").querySelector("[tabindex='0']")?.focus();
      }
    });
    if (byId("search").value) lookUp(); // typed while the page opened
    this.show(this.address.view);
  }

  /** The position of the metadata column that a view names. */
  columnOf(view) {
    return Math.max(0, this.content.columns.findIndex((column) => column.name === view.by));
  }

  describe() {
    const { title, corpus, topics, leftOut, model, licence } = this.content;
    const sizes = Object.entries({ ...corpus, topics: topics.length });
    const facts = sizes.map(([name, n]) => `${count(n)} ${n === 1 ? name.slice(0, -1) : name}`).join(" · ");
    document.title = title;
    fill(byId("title"), title);
    const link = element("button", { class: "link", onclick: () => this.address.go(this.last.about) }, "What is left out");
    fill(byId("facts"), `${facts} · `, link);
    const sentences = leftOut.map((note) => note.split(/(?<=\.) /));
    const isCode = (sentence) => /explore\(\)|\bfit\.\w/.test(sentence);
    const item = (parts) => parts.length > 0 && element("li", {}, parts.join(" "));
    fill(byId("left-out"), sentences.map((note) => item(note.filter((sentence) => !isCode(sentence)))));
    fill(byId("for-makers"), sentences.map((note) => note.some(isCode) && item(note)));
    fill(byId("model"), `By ppl-models, from a fit of ${model}.`);
    fill(byId("licence"), licence);
  }

  show(view) {
    const isWord = "word" in view || "search" in view;
    const shown = isWord ? "words" : VIEWS.includes(view.view) ? view.view : "topics";
    this.last[shown] = view;
    for (const name of VIEWS) {
      byId(name).hidden = name !== shown;
      byId(`show-${name}`).ariaCurrent = name === shown ? "true" : null;
    }
    if (shown === "topics") this.topicsView.show(view);
    if (shown === "words") this.wordsView.show(view);
  }

  /** On a narrow screen the panel is below the list, and is scrolled to. */
  focus(id) {
    byId(id).focus({ preventScroll: true });
    if (matchMedia("(max-width: 720px)").matches) scrollTo(0, byId(id).offsetTop);
  }

  /** The words, each with its number if it has one. Those that the page has lead to their own view. */
  wordChips(words, values) {
    const chips = words.map((word, i) => {
      const label = [isolated(word), values ? quiet(decimal(values[i])) : null];
      const onclick = () => {
        this.address.go({ word, by: this.last.words.by });
        this.focus("word"); // the chip is gone, and the keyboard must not lose its place
      };
      return this.words.has(word) ? element("button", { onclick }, label) : element("span", {}, label);
    });
    return element("div", { class: "chips" }, chips);
  }

  topicLinks(ids, shares) {
    const links = ids.map((id, i) => {
      const topic = this.topics.get(id);
      const onclick = () => {
        this.address.go({ ...this.last.topics, topic: id, filter: "", zoom: "" });
        this.focus("topic");
      };
      const link = topic
        ? element("button", { class: "link", onclick }, topicName(topic, 4))
        : `Topic ${id}, which is left out`;
      return element("li", {}, shares ? quiet(percent(shares[i])) : null, link);
    });
    return element("ul", { class: "links" }, links);
  }
}

new Explorer(JSON.parse(await unpack("content")));
