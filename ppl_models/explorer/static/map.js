// The map of the topics: a dot for each, and a word on as many as there is room for.

const WHOLE_MAP = [-0.08, 1.08];
const MOST_LABELS = 22;
const LABEL_HEIGHT = 26; // in pixels, with the space around it
const LETTER_WIDTH = 7;
const POINTER = 1.5; // pixels. Of dots that are all so near to it, the largest is meant.

class TopicMap {
  /** `topics` are largest first. */
  constructor(topics, isUnstable, onPick, onZoom) {
    Object.assign(this, { topics, isUnstable, onZoom, node: byId("map"), tip: element("div", { class: "hovertext" }) });
    this.node.addEventListener("pointermove", (event) => event.pointerType !== "touch" && this.hover(event));
    this.node.addEventListener("pointerleave", () => this.tip.remove());
    // Plotly never hears of a finger, so that one scrolls the page while a mouse zooms.
    this.node.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
    this.node.addEventListener("click", (event) => {
      const { x, y, timeStamp } = this.lastClick ?? {};
      const isDouble = event.timeStamp - timeStamp < 400 && Math.hypot(event.x - x, event.y - y) < 2;
      this.lastClick = event;
      const topic = !isDouble && this.topicAt(event);
      if (topic) onPick(topic);
    });
  }

  /** A dot's colour is its `standing` in the metadata `column`, which is at that `position`. `zoom` is as in a view. */
  show(chosen, matching, position, column, zoom = "") {
    const [left, right, bottom, top] = zoom.split("_").map(Number);
    const ranges = left < right && bottom < top ? [[left, right], [bottom, top]] : [WHOLE_MAP, WHOLE_MAP];
    Object.assign(this, { chosen, ranges, matching: new Set(matching) });
    if (!this.standings || column !== this.column) {
      this.standings = new Map(this.topics.map((topic) => [topic, column && standing(topic.prevalence[position], column)]));
      this.column = column;
      const values = this.topics.map((topic) => this.valueOf(topic));
      this.scale = column?.x ? [column.x[0], column.x.at(-1)].map(onScale) : [0, Math.max(...values)];
      this.showKey();
    }
    redraw(chart(this.node, (width) => this.figure(width, this.node.clientHeight)));
  }

  /** A gap that could be chance has no colour. */
  valueOf(topic) {
    const { value = null, isUnclear } = this.standings.get(topic) ?? {};
    return isUnclear ? null : value;
  }

  isInView(topic) {
    return this.ranges.every(([low, high], i) => low < topic.place[i] && topic.place[i] < high);
  }

  /** In pixels from the lower left corner. */
  placeOf(topic) {
    const [across, up] = this.ranges.map(([low, high], i) => (topic.place[i] - low) / (high - low));
    return [across * this.node.clientWidth, up * this.node.clientHeight];
  }

  size(topic) {
    const widest = Math.min(34, 1.2 * Math.sqrt((this.node.clientWidth * this.node.clientHeight) / this.topics.length));
    return Math.max(5, widest * Math.sqrt(topic.share / this.topics[0].share));
  }

  /** The label that is pointed at, or the dot in which the pointer is most central. Plotly would favour small dots. */
  topicAt({ clientX, clientY }) {
    const { left, bottom } = this.node.getBoundingClientRect();
    const offCentre = (topic) => {
      const [x, y] = this.placeOf(topic);
      const distance = Math.hypot(clientX - left - x, bottom - clientY - y);
      return Math.max(distance - POINTER, 0) / (this.size(topic) / 2 + 2);
    };
    const dot = [...this.matching].reduce((best, topic) => (best && offCentre(best) <= offCentre(topic) ? best : topic), null);
    const label = [...this.node.querySelectorAll(".textpoint")].findIndex((node) => {
      const box = node.getBoundingClientRect();
      return box.left < clientX && clientX < box.right && box.top < clientY && clientY < box.bottom;
    });
    if (!dot) return null;
    if (label >= 0 && offCentre(dot) * this.size(this.topics[0]) > 0.3 * this.size(dot)) return this.labelled[label];
    return offCentre(dot) < 1 ? dot : null;
  }

  hover(event) {
    const topic = this.topicAt(event);
    if (!topic) return this.tip.remove();
    const lines = [shortened(topicName(topic, 4), 50), `Topic ${topic.id}, ${percent(topic.share)}`];
    this.tip.style = `left: ${event.clientX + 12}px; top: ${event.clientY + 12}px`;
    this.node.append(fill(this.tip, lines.map((line) => element("div", { class: "line", dir: "auto" }, line))));
  }

  showKey() {
    const { column, topics } = this;
    const hollow = topics.some(this.isUnstable) && "○ unstable";
    const grey = column && topics.some((topic) => this.valueOf(topic) === null) && "grey: unclear";
    const key = [hollow, grey];
    let meaning = "";
    if (column) {
      const ends = column.x ? [column.periods[0], column.periods.at(-1)] : ["0", percent(this.scale[1]).replace("%", " points")];
      meaning = `${column.x ? "Highest in" : "Gap by"} ${shortened(column.name, 20)}`;
      key.push([isolated(meaning), " ", ends[0], element("span", { class: "ramp" }), ends[1]]);
      meaning = `${meaning}: ${ends[0]} (orange) to ${ends[1]} (purple)`;
    }
    const describe = () => ({ title: `${document.title}: topics`, key: [literal(meaning), hollow, grey], rows: this.rows() });
    key.push(matchMedia("(any-pointer: fine)").matches && "Drag to zoom, double-click to reset");
    key.push(saveLinks(this.node, describe));
    fill(byId("map-key"), key.filter(Boolean).map((entry) => element("span", {}, entry)));
  }

  rows() {
    const cellsOf = (topic) => this.standings.get(topic)?.cells ?? {};
    const names = [...new Set(this.topics.flatMap((topic) => Object.keys(cellsOf(topic))))];
    const row = (topic) => [
      topic.id, topicName(topic), topic.share, topic.coherence, topic.stability, ...topic.place,
      ...names.map((name) => cellsOf(topic)[name]),
    ];
    return [["topic", "words", "share", "coherence", "stability", "x", "y", ...names], ...this.topics.map(row)];
  }

  /** The chosen topic's first word, and then those of the largest stable topics that overlap no other. */
  labels(width, height) {
    const matching = [...this.matching];
    const stableFirst = matching.sort((a, b) => this.isUnstable(a) - this.isUnstable(b));
    const placed = [];
    for (const topic of [this.chosen, ...stableFirst]) {
      const [x, y] = this.placeOf(topic);
      const text = shortened(topic.name ?? topic.words[0] ?? "", 16);
      const label = { topic, text, x, y, reach: (text.length * LETTER_WIDTH) / 2 + 8 };
      const isInside = label.x > label.reach && label.x < width - label.reach && y > 0 && y < 0.94 * height;
      const overlaps = (other) =>
        Math.abs(label.x - other.x) < label.reach + other.reach && Math.abs(label.y - other.y) < LABEL_HEIGHT;
      if (isInside && !placed.some(overlaps)) placed.push(label);
      if (placed.length === MOST_LABELS) break;
    }
    return placed;
  }

  figure(width, height) {
    const size = (topic) => this.size(topic);
    const at = (topics) => ({
      x: topics.map((topic) => topic.place[0]),
      y: topics.map((topic) => topic.place[1]),
      mode: "markers",
    });
    const dots = (topics, colours) => ({
      ...at(topics),
      marker: {
        ...colours,
        size: topics.map(size),
        symbol: topics.map((topic) => (this.isUnstable(topic) ? "circle-open" : "circle")),
        opacity: topics.map((topic) => (this.matching.has(topic) ? 0.75 : 0.1)),
        line: { width: 1, color: colour("panel") },
      },
    });

    const valueOf = (topic) => this.valueOf(topic);
    const coloured = this.topics.filter((topic) => valueOf(topic) !== null);
    const plain = this.topics.filter((topic) => valueOf(topic) === null);
    const colorscale = ["early", "middle", "late"].map((name, i) => [i / 2, colour(name)]);
    const ring = { color: colour("ink"), size: size(this.chosen) + 8, symbol: "circle-open", line: { width: 2 } };
    const labels = this.labels(width, height);
    this.labelled = labels.map((label) => label.topic);
    const words = {
      ...at(this.labelled),
      mode: "text",
      textposition: "top center", // so that a word hides no small dot of its own
      text: labels.map((label) => literal(label.text)),
      textfont: { color: colour("ink"), size: 11 },
    };
    const [xaxis, yaxis] = this.ranges.map((range) => ({ visible: false, range: [...range] }));
    const zoomed = () => [...this.node.layout.xaxis.range, ...this.node.layout.yaxis.range].map((x) => x.toFixed(4));
    return {
      traces: [
        dots(coloured, { color: coloured.map(valueOf), colorscale, cmin: this.scale[0], cmax: this.scale[1] }),
        dots(plain, { color: colour(this.column ? "quiet" : "accent") }),
        { ...at([this.chosen]), marker: ring },
        words,
      ],
      layout: {
        xaxis,
        yaxis,
        margin: { l: 0, r: 0, t: 0, b: 0 },
        hovermode: false,
        dragmode: "zoom",
      },
      listeners: {
        plotly_relayout: () => this.onZoom(zoomed().join("_")),
        plotly_doubleclick: () => this.onZoom(""),
      },
    };
  }
}
