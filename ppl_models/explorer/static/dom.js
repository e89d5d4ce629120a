// Elements and formats. Users' text enters the page only as text nodes, and never as HTML.

const byId = (id) => document.getElementById(id);

/** An element. An attribute such as `onclick` is a listener, and a child that is null or false is skipped. */
function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== null && child !== false));
  return node;
}

const count = (n) => n.toLocaleString("en");
// Numbers arrive cut short and not rounded, so this is their only rounding.
const fixed = (x, digits, style) =>
  x.toLocaleString("en", { style, minimumFractionDigits: digits, maximumFractionDigits: digits });
const decimal = (x) => (x === null ? "–" : fixed(x, 2));
const percent = (x) => fixed(x, 3 - [0.001, 0.01, 0.1].filter((least) => Math.abs(x) >= least).length, "percent");
const quiet = (text) => element("span", { class: "quiet" }, text);
const fact = (name, value) => element("span", {}, `${name} `, element("b", {}, value));
const isolated = (text) => element("bdi", {}, text); // so that right-to-left text does not reorder what is beside it
const topicName = (topic, n) => (topic.name ? `${topic.name}: ` : "") + topic.words.slice(0, n).join(", ");
const isUnstable = (stability, least) => stability !== null && stability < least;

function stabilityFact(stability, least) {
  if (stability === null) return fact("Stability", "unknown, as there is too little text");
  const badge = isUnstable(stability, least) && element("span", { class: "badge" }, "unstable");
  return element("span", {}, fact("Stability", decimal(stability)), " ", badge);
}

function quotation([source, before, word, after]) {
  const text = element("div", { dir: "auto" }, before, element("mark", {}, word), after);
  return element("blockquote", {}, text, element("cite", {}, isolated(source)));
}

/** A table whose rows can be picked, by pointer or by arrow keys, and sorted by any column that has a `key`. */
class PickList {
  /**
   * Each of `columns` has a `name`, and `show(item)`. The `style` "text" takes the spare width.
   * `onPick` gets the item, and the key that picked it if any did.
   */
  constructor(table, columns, onPick, sortedBy = null) {
    Object.assign(this, { table, columns, onPick, sortedBy, sign: -1, items: [], rows: new Map() });
    const heads = columns.map((column) => {
      column.head = element(column.key ? "button" : "span", column.key ? { onclick: () => this.sort(column) } : {});
      return element("th", { scope: "col", class: column.style ?? "" }, fill(column.head, column.name));
    });
    fill(table.tHead, element("tr", {}, heads));
    table.tBodies[0].addEventListener("keydown", (event) => this.move(event));
  }

  sort(column) {
    this.sign = column === this.sortedBy ? -this.sign : column.isAscending ? 1 : -1;
    this.sortedBy = column;
    this.show(this.items);
    this.onSort?.();
  }

  show(items) {
    this.items = [...items];
    if (this.sortedBy) this.items.sort((a, b) => this.compare(this.sortedBy.key(a), this.sortedBy.key(b)));
    this.columns.forEach((column, i) => {
      const head = this.table.tHead.rows[0].cells[i];
      head.ariaSort = column !== this.sortedBy ? null : this.sign > 0 ? "ascending" : "descending";
    });
    this.rows = new Map(this.items.map((item) => [item, this.row(item)]));
    fill(this.table.tBodies[0], [...this.rows.values()]);
    this.table.parentElement.scrollTop = 0;
    this.mark(this.chosen);
    this.reveal();
  }

  compare(a, b) {
    if (a === null || b === null) return (a === null) - (b === null);
    return this.sign * (typeof a === "string" ? a.localeCompare(b) : a - b);
  }

  row(item) {
    const cell = (column) => element("td", { class: column.style ?? "" }, column.show(item));
    const cells = this.columns.map(cell);
    return element("tr", { onclick: () => this.onPick(item) }, cells);
  }

  /** The list is one stop for the Tab key, at the chosen row or else the first. */
  mark(chosen) {
    this.chosen = chosen;
    const stop = this.rows.has(chosen) ? chosen : this.items[0];
    for (const [item, row] of this.rows) {
      row.ariaCurrent = item === chosen ? "true" : null;
      row.tabIndex = item === stop ? 0 : -1;
    }
  }

  /** Scrolls the list alone. `scrollIntoView` would also scroll the notebook around the page. */
  reveal() {
    const row = this.rows.get(this.chosen);
    const pane = this.table.parentElement;
    if (!row) return;
    const top = row.offsetTop - this.table.tHead.offsetHeight;
    const bottom = row.offsetTop + row.offsetHeight - pane.clientHeight;
    pane.scrollTop = Math.max(bottom, Math.min(top, pane.scrollTop));
  }

  move(event) {
    const steps = {
      ArrowDown: 1, PageDown: 10, End: Infinity,
      ArrowUp: -1, PageUp: -10, Home: -Infinity,
      Enter: 0, " ": 0,
    };
    if (!(event.key in steps)) return;
    event.preventDefault();
    const position = event.target.closest("tr").sectionRowIndex + steps[event.key];
    const item = this.items[Math.max(0, Math.min(position, this.items.length - 1))];
    this.onPick(item, steps[event.key] ? "arrow" : "enter");
    this.rows.get(item).focus();
  }
}
