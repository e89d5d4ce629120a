// The list of topics, and one topic.

class TopicsView {
  constructor(page) {
    const { topics, columns, stable } = page.content;
    this.page = page;
    this.topics = topics;
    this.column = 0;
    this.isUnstable = (topic) => isUnstable(topic.stability, stable.topic);
    this.map = new TopicMap(topics, columns[0], this.isUnstable, (topic) => this.pick(topic));

    const stability = (topic) =>
      element("span", { class: this.isUnstable(topic) ? "badge" : "" }, decimal(topic.stability));
    const share = { name: "Share", key: (topic) => topic.share, show: (topic) => percent(topic.share) };
    const listed = [
      { name: "Topic", key: (topic) => topic.id, show: (topic) => topic.id, isAscending: true },
      { name: "Words", key: topicName, show: topicName, isAscending: true, isText: true },
      share,
      { name: "Coherence", key: (topic) => topic.coherence, show: (topic) => decimal(topic.coherence) },
      { name: "Stability", key: (topic) => topic.stability, show: stability },
    ];
    this.list = new PickList(byId("topic-list"), listed, (topic) => this.pick(topic), share);
    this.list.show(topics);
    byId("filter").addEventListener("input", (event) => this.filter(event.target.value));
    this.pick(topics[0]);
  }

  filter(text) {
    const wanted = folded(text.trim());
    const matches = (topic) => `${topic.id}` === wanted || topic.words.some((word) => folded(word).includes(wanted));
    const matching = this.topics.filter(matches);
    this.list.show(matching);
    if (!matching.length) {
      const cell = element("td", { colspan: 5, class: "text quiet" }, "No topic has that among its top words.");
      fill(byId("topic-list").tBodies[0], element("tr", {}, cell));
    }
    this.map.highlight(matching);
  }

  pick(topic) {
    this.list.mark(topic);
    this.list.reveal();
    fill(byId("topic"), this.detail(topic)).scrollTop = 0;
    this.map.mark(topic);
  }

  detail(topic) {
    const { columns, unit, stable } = this.page.content;
    const prevalence = (column) => {
      this.column = column;
      return sharesView([topic.prevalence[column]], columns[column], unit);
    };
    const facts = [
      fact("Topic", topic.id),
      fact("Share", percent(topic.share)),
      fact("Coherence", decimal(topic.coherence)),
      stabilityFact(topic.stability, stable.topic),
    ];
    const noColumns = "There is no metadata column to compare by. To see prevalence, pass by=… to explore().";
    return [
      element("h2", { dir: "auto" }, topicName(topic, 3)),
      element("p", { class: "facts" }, facts),
      this.page.wordChips(topic.words),
      columns.length
        ? byColumn("Prevalence", columns, this.column, prevalence)
        : element("p", { class: "notice" }, noColumns),
      element("h3", {}, "Passages"),
      topic.passages.map(quotation),
      topic.similar.length > 0 && element("h3", {}, "Similar topics"),
      this.page.topicLinks(topic.similar),
    ];
  }
}
