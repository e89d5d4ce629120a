// The page as a whole: its three views, and the links between them.

const VIEWS = ["topics", "words", "about"];

class Explorer {
  constructor(content) {
    this.content = content;
    // Maps and not objects, because a word can be "__proto__".
    this.topics = new Map(content.topics.map((topic) => [topic.id, topic]));
    this.words = new Map(content.words.map((entry) => [entry.word, entry]));
    this.senses = new Map(content.senses.map((entry) => [entry.word, entry]));
    this.describe();
    this.topicsView = new TopicsView(this);
    this.wordsView = new WordsView(this);

    for (const view of VIEWS) byId(`show-${view}`).addEventListener("click", () => this.show(view));
    byId("search").addEventListener("input", (event) => this.lookUp(event.target.value.trim()));
    byId("search").addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Enter") this.lookUp(event.target.value.trim());
      if (event.key === "ArrowDown") {
        event.preventDefault();
        byId("word-list").querySelector("[tabindex='0']")?.focus();
      }
    });
    this.show("topics");
    if (byId("search").value) this.lookUp(byId("search").value.trim()); // typed while the page opened
  }

  describe() {
    const { title, corpus, topics, leftOut, model, licence } = this.content;
    const sizes = Object.entries({ ...corpus, topics: topics.length });
    const facts = sizes.map(([name, n]) => `${count(n)} ${n === 1 ? name.slice(0, -1) : name}`).join(" · ");
    document.title = title;
    fill(byId("title"), title);
    const link = element("button", { class: "link", onclick: () => this.show("about") }, "What is left out");
    fill(byId("facts"), `${facts} · `, link);
    fill(byId("left-out"), leftOut.map((note) => element("li", {}, note)));
    fill(byId("model"), `By ppl-models, from a fit of ${model}.`);
    fill(byId("licence"), licence);
  }

  show(shown) {
    for (const view of VIEWS) {
      byId(view).hidden = view !== shown;
      byId(`show-${view}`).ariaCurrent = view === shown ? "true" : null;
    }
  }

  lookUp(text) {
    this.show("words");
    this.wordsView.search(text);
  }

  /** The words, each with its number if it has one. Those that the page has lead to their own view. */
  wordChips(words, values) {
    const chips = words.map((word, i) => {
      const label = [isolated(word), values ? quiet(decimal(values[i])) : null];
      const onclick = () => {
        byId("search").value = word;
        this.lookUp(word);
        byId("word").focus(); // the chip is gone, and the keyboard must not lose its place
      };
      return this.words.has(word) ? element("button", { onclick }, label) : element("span", {}, label);
    });
    return element("div", { class: "chips" }, chips);
  }

  topicLinks(ids, shares) {
    const links = ids.map((id, i) => {
      const topic = this.topics.get(id);
      const onclick = () => {
        this.show("topics");
        this.topicsView.pick(topic);
        byId("topic").focus();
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
