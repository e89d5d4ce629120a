// The list of topics, and one topic.

class TopicsView {
  constructor(page) {
    const { topics, columns, stable } = page.content;
    Object.assign(this, { page, topics, column: 0, view: {}, reasons: new Map() });
    this.isUnstable = (topic) => isUnstable(topic.stability, stable.topic);
    this.map = new TopicMap(topics, this.isUnstable, (topic) => this.pick(topic), (zoom) => this.go({ zoom }, true));

    const stability = (topic) =>
      element("span", { class: this.isUnstable(topic) ? "badge" : "" }, decimal(topic.stability));
    const lead = (topic) => standing(topic.prevalence[this.column], columns[this.column]);
    const words = (topic) => {
      const reasons = this.reasons.get(topic)?.map((reason, i) => [i > 0 && " · ", reason]);
      return [isolated(topicName(topic)), reasons ? element("div", { class: "quiet why" }, reasons) : null];
    };
    const leadText = (topic) => {
      const { text = "–", isUnclear } = lead(topic) ?? {};
      return isUnclear ? quiet(text) : text;
    };
    const listed = [
      { name: "Topic", key: (topic) => topic.id, show: (topic) => topic.id, isAscending: true },
      { name: "Words", key: topicName, show: words, isAscending: true, style: "text" },
      { name: "Share", key: (topic) => topic.share, show: (topic) => percent(topic.share) },
      { name: "Coherence", key: (topic) => topic.coherence, show: (topic) => decimal(topic.coherence), style: "minor" },
      { name: "Stability", key: (topic) => topic.stability, show: stability, style: "minor" },
      { name: "Groups", key: (topic) => lead(topic)?.value ?? null, show: leadText },
    ].slice(0, columns.length ? 6 : 5);
    this.list = new PickList(byId("topic-list"), listed, (topic, key) => this.pick(topic, key));
    this.list.onSort = () => this.go({ sort: (this.list.sign < 0 ? "-" : "") + this.list.sortedBy.name }, true);
    byId("filter").addEventListener("input", (event) => this.filter(event.target.value));
    byId("filter").addEventListener("keydown", (event) => event.key === "Enter" && page.address.keep());
  }

  changed(changes) {
    return { ...this.view, topic: this.list.chosen.id, ...changes };
  }

  go(changes, amends) {
    this.page.address.go(this.changed(changes), amends);
  }

  pick(topic, key) {
    this.page.address.pick(this.changed({ topic: topic.id, zoom: this.map.isInView(topic) ? this.view.zoom : "" }), key);
    if (key !== "arrow" && matchMedia("(max-width: 720px)").matches) this.page.focus("topic");
  }

  /** Typing opens the best match. Deleting leaves the open topic alone. */
  filter(text) {
    const isDeleting = (this.view.filter ?? "").startsWith(text);
    const [best = this.list.chosen] = isDeleting ? [] : matchingTopics(text, this.topics, this.page.lexicon).keys();
    this.go({ filter: text, topic: best.id, sort: "", zoom: "" }, true);
  }

  /** The list, the map and the panel are all drawn from the view, so they cannot disagree. */
  show(view) {
    const { filter = "", sort = filter.trim() ? "" : "-Share" } = view;
    const listing = JSON.stringify([filter, sort, view.by]);
    const columns = this.page.content.columns;
    if (listing !== this.listing) {
      this.column = this.page.columnOf(view);
      this.list.sortedBy = this.list.columns.find(({ name }) => name === sort.replace("-", ""));
      this.list.sign = sort.startsWith("-") ? -1 : 1;
      if (columns.length) fill(this.list.columns[5].head, columns[this.column].kind === "category" ? "Gap" : "Peak");
      this.reasons = matchingTopics(filter, this.topics, this.page.lexicon);
      this.list.show(filter.trim() ? this.reasons.keys() : this.topics);
    }
    if (byId("filter").value !== filter) byId("filter").value = filter;
    const { items } = this.list;
    if (!items.length) {
      const cell = element("td", { colspan: 6, class: "text quiet" }, "No topic has that among its main words.");
      fill(byId("topic-list").tBodies[0], element("tr", {}, cell));
    }
    const asked = this.page.topics.get(Number(view.topic ?? NaN));
    const topic = asked ?? items[0] ?? this.topics[0];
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

  detail(topic) {
    const { columns, unit, stable } = this.page.content;
    const prevalence = () => {
      const [series, column] = [topic.prevalence[this.column], columns[this.column]];
      const finding = standing(series, column, unit)?.sentence;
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
