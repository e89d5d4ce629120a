// The map of the topics: a dot for each, and a word on as many as there is room for.

const WHOLE_MAP = [-0.08, 1.08];
const MOST_LABELS = 22;
const LABEL_HEIGHT = 26; // in pixels, with the space around it
const LETTER_WIDTH = 7;

class TopicMap {
  /** `topics` are largest first. If the first metadata `column` is ordered, a dot's colour says where it peaks. */
  constructor(topics, column, isUnstable, onPick) {
    Object.assign(this, { topics, isUnstable, onPick, node: byId("map"), matching: new Set(topics) });
    this.time = column?.kind === "category" ? undefined : column;
    chart(this.node, (width) => this.figure(width, this.node.clientHeight));
    this.showKey();
  }

  mark(topic) {
    this.chosen = topic;
    redraw(this.node);
  }

  highlight(topics) {
    this.matching = new Set(topics);
    redraw(this.node);
  }

  showKey() {
    const key = [this.topics.some(this.isUnstable) && "○ unstable"];
    if (this.time) {
      const first = this.time.labels[0].split(" to ")[0];
      const last = this.time.labels.at(-1).split(" to ").at(-1);
      const name = isolated(shortened(this.time.name, 20));
      key.push(["Highest in ", name, " ", first, element("span", { class: "ramp" }), last]);
    }
    key.push("Drag to zoom, double-click to reset");
    fill(byId("map-key"), key.filter(Boolean).map((entry) => element("span", {}, entry)));
  }

  /** The chosen topic's first word, and then those of the largest stable topics that overlap no other. */
  labels(width, height) {
    const ranges = ["xaxis", "yaxis"].map((axis) => this.node.layout?.[axis].range ?? WHOLE_MAP);
    const matching = [...this.matching];
    const stableFirst = matching.sort((a, b) => this.isUnstable(a) - this.isUnstable(b));
    const placed = [];
    for (const topic of [this.chosen, ...stableFirst]) {
      const [across, up] = ranges.map(([low, high], i) => (topic.place[i] - low) / (high - low));
      const text = shortened(topicName(topic, 1), 16);
      const label = { topic, text, x: across * width, y: up * height, reach: (text.length * LETTER_WIDTH) / 2 + 8 };
      const isInside = label.x > label.reach && label.x < width - label.reach && up > 0 && up < 0.94;
      const overlaps = (other) =>
        Math.abs(label.x - other.x) < label.reach + other.reach && Math.abs(label.y - other.y) < LABEL_HEIGHT;
      if (isInside && !placed.some(overlaps)) placed.push(label);
      if (placed.length === MOST_LABELS) break;
    }
    return placed;
  }

  figure(width, height) {
    const widest = Math.min(34, 1.2 * Math.sqrt((width * height) / this.topics.length));
    const size = (topic) => Math.max(5, widest * Math.sqrt(topic.share / this.topics[0].share));
    const at = (topics) => ({
      x: topics.map((topic) => topic.place[0]),
      y: topics.map((topic) => topic.place[1]),
      mode: "markers",
    });
    const describe = (topic) => [shortened(topicName(topic, 4), 50), `Topic ${topic.id}, ${percent(topic.share)}`];
    const dots = (topics, colours) => ({
      ...at(topics),
      customdata: topics.map((topic) => topic.id),
      hovertext: topics.map((topic) => describe(topic).map(literal).join("<br>")),
      hoverinfo: "text",
      marker: {
        ...colours,
        size: topics.map(size),
        symbol: topics.map((topic) => (this.isUnstable(topic) ? "circle-open" : "circle")),
        opacity: topics.map((topic) => (this.matching.has(topic) ? 0.75 : 0.1)),
        line: { width: 1, color: colour("panel") },
      },
    });

    const peakOf = (topic) => (this.time ? peak(topic.prevalence[0]) : null);
    const dated = this.topics.filter((topic) => peakOf(topic) !== null);
    const undated = this.topics.filter((topic) => peakOf(topic) === null);
    const colorscale = ["early", "middle", "late"].map((name, i) => [i / 2, colour(name)]);
    const ring = { color: colour("ink"), size: size(this.chosen) + 8, symbol: "circle-open", line: { width: 2 } };
    const labels = this.labels(width, height);
    const words = {
      ...at(labels.map((label) => label.topic)),
      mode: "text",
      textposition: "top center", // so that a word hides no small dot of its own
      text: labels.map((label) => literal(label.text)),
      textfont: { color: colour("ink"), size: 11 },
      hoverinfo: "skip",
    };
    const axis = () => ({ visible: false, range: [...WHOLE_MAP] });
    return {
      traces: [
        dots(dated, { color: dated.map(peakOf), colorscale, cmin: 0, cmax: (this.time?.labels.length ?? 2) - 1 }),
        dots(undated, { color: colour(this.time ? "quiet" : "accent") }),
        { ...at([this.chosen]), marker: ring, hoverinfo: "skip" },
        words,
      ],
      layout: { xaxis: axis(), yaxis: axis(), margin: { l: 0, r: 0, t: 0, b: 0 }, uirevision: "keep the zoom" },
      listeners: {
        plotly_click: (event) => this.onPick(this.topics.find((topic) => topic.id === event.points[0].customdata)),
        plotly_relayout: () => redraw(this.node), // a zoom makes room for other words
      },
    };
  }
}
