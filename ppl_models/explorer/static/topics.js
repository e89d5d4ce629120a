// The list of topics, and one topic.

const MAIN_SHARE = 0.1; // of a word's uses, from which the filter counts a topic as the word's

class TopicsView {
  constructor(page) {
    const { topics, columns, stable } = page.content;
    Object.assign(this, { page, topics, column: 0, view: {} });
    this.isUnstable = (topic) => isUnstable(topic.stability, stable.topic);
    this.map = new TopicMap(topics, this.isUnstable, (topic) => this.pick(topic), (zoom) => this.go({ zoom }, true));

    const stability = (topic) =>
      element("span", { class: this.isUnstable(topic) ? "badge" : "" }, decimal(topic.stability));
    const lead = (topic) => standing(topic.prevalence[this.column], columns[this.column]);
    const words = (topic) => isolated(topicName(topic));
    const listed = [
      { name: "Topic", key: (topic) => topic.id, show: (topic) => topic.id, isAscending: true },
      { name: "Words", key: topicName, show: words, isAscending: true, style: "text" },
      { name: "Share", key: (topic) => topic.share, show: (topic) => percent(topic.share) },
      { name: "Coherence", key: (topic) => topic.coherence, show: (topic) => decimal(topic.coherence), style: "minor" },
      { name: "Stability", key: (topic) => topic.stability, show: stability, style: "minor" },
      { name: "Groups", key: (topic) => lead(topic)?.value ?? null, show: (topic) => lead(topic)?.text ?? "–" },
    ].slice(0, columns.length ? 6 : 5);
    this.list = new PickList(byId("topic-list"), listed, (topic) => this.pick(topic));
    this.list.onSort = () => this.go({ sort: (this.list.sign < 0 ? "-" : "") + this.list.sortedBy.name }, true);
    byId("filter").addEventListener("input", (event) => this.go({ filter: event.target.value, zoom: "" }, true));
  }

  go(changes, amends) {
    this.page.address.go({ topic: this.list.chosen.id, ...this.view, ...changes }, amends);
  }

  pick(topic) {
    this.go({ topic: topic.id, zoom: this.map.isInView(topic) ? this.view.zoom : "" });
    if (matchMedia("(max-width: 720px)").matches) this.page.focus("topic");
  }

  /** The list, the map and the panel are all drawn from the view, so they cannot disagree. */
  show(view) {
    const { filter = "", sort = "-Share" } = view;
    const listing = JSON.stringify([filter, sort, view.by]);
    const columns = this.page.content.columns;
    if (listing !== this.listing) {
      this.column = this.page.columnOf(view);
      this.list.sortedBy = this.list.columns.find(({ name }) => name === sort.replace("-", "")) ?? this.list.columns[2];
      this.list.sign = sort.startsWith("-") ? -1 : 1;
      if (columns.length) fill(this.list.columns[5].head, columns[this.column].kind === "category" ? "Gap" : "Peak");
      this.list.show(this.matching(filter));
    }
    if (byId("filter").value !== filter) byId("filter").value = filter;
    const { items } = this.list;
    if (!items.length) {
      const cell = element("td", { colspan: 6, class: "text quiet" }, "No topic has that among its main words.");
      fill(byId("topic-list").tBodies[0], element("tr", {}, cell));
    }
    const asked = this.page.topics.get(Number(view.topic ?? NaN));
    const topic = items.includes(asked) ? asked : (items[0] ?? asked ?? this.topics[0]);
    if (topic !== this.list.chosen || view.by !== this.view.by || view.topic !== this.view.topic) {
      const isLacking = "topic" in view && !asked;
      const notice = isLacking && element("p", { class: "notice" }, `The page has no topic ${view.topic}.`);
      fill(byId("topic"), notice, this.detail(topic)).scrollTop = 0;
    }
    Object.assign(this, { listing, view });
    this.list.mark(topic);
    this.map.show(topic, items, this.column, columns[this.column], view.zoom);
    this.list.reveal(); // once the map's key has taken its room
  }

  /** The topics that have the most words of the text, or quote it. One that the page lacks may be a word's start. */
  matching(text) {
    const { words } = this.page;
    const whole = [text.trim(), prepared(text).join("_")].find((word) => words.has(word));
    const has = (topic, wanted) => {
      const entry = words.get(wanted);
      const own = [...topic.words, ...prepared(topic.name ?? "")].flatMap((word) => [word, ...word.split("_")]);
      if (!entry) return `${topic.id}` === wanted || own.some((word) => folded(word).startsWith(folded(wanted)));
      const isMain = (id, i) => id === topic.id && (i === 0 || entry.membership[i] >= MAIN_SHARE);
      return own.some((word) => [word, `${word}s`].includes(wanted)) || entry.topics.some(isMain);
    };
    const wanted = whole ? [whole] : prepared(text);
    const spaced = (words) => ` ${words.join(" ")} `;
    const hasPhrase = ([, ...parts]) => spaced(prepared(parts.join(""))).includes(spaced(wanted));
    const isQuoted = (topic) => wanted.length > 1 && topic.passages.some(hasPhrase);
    const found = this.topics.map((topic) => (isQuoted(topic) ? wanted : wanted.filter((word) => has(topic, word))).length);
    const most = Math.max(Math.min(wanted.length, 1), ...found);
    return this.topics.filter((_, i) => found[i] === most);
  }

  detail(topic) {
    const { columns, unit, stable } = this.page.content;
    const prevalence = () => {
      const [series, column] = [topic.prevalence[this.column], columns[this.column]];
      const finding = standing(series, column)?.sentence;
      const view = sharesView([series], column, unit, `Topic ${topic.id} (${topicName(topic, 3)})`);
      return [finding ? element("p", { class: "finding" }, finding) : null, view];
    };
    const facts = [
      fact("Topic", topic.id),
      fact("Share", percent(topic.share)),
      fact("Coherence", decimal(topic.coherence)),
      stabilityFact(topic.stability, stable.topic),
    ];
    const noColumns = "The page has no dates or groups of documents to compare.";
    return [
      element("h2", { dir: "auto" }, topicName(topic, 3)),
      element("p", { class: "facts" }, facts),
      this.page.wordChips(topic.words),
      columns.length
        ? byColumn("Prevalence", columns, this.column, prevalence(), (by) => this.go({ by }))
        : element("p", { class: "notice" }, noColumns),
      element("h3", {}, "Passages"),
      topic.passages.map(quotation),
      topic.similar.length > 0 && element("h3", {}, "Similar topics"),
      this.page.topicLinks(topic.similar),
    ];
  }
}
