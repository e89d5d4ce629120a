// The view, as a few named strings such as `topic` or `word`. The page's address holds them, so links and Back work.

class Address {
  /** A notebook's frame has no address of its own, and gets a button in place of the browser's. */
  constructor(onChange) {
    Object.assign(this, { onChange, isFramed: location.protocol === "about:", earlier: [], text: location.hash.slice(1) });
    addEventListener("hashchange", () => this.open(location.hash.slice(1)));
    byId("back").addEventListener("click", () => this.open(this.earlier.pop()));
  }

  get view() {
    return Object.fromEntries(new URLSearchParams(this.text));
  }

  /** A step that only `amends` the view, as a key that is typed does, is not one to go back to. */
  go(view, amends = false) {
    const text = new URLSearchParams(Object.entries(view).filter(([, value]) => value !== "" && value != null)).toString();
    if (text === this.text) return;
    const replaces = amends && !this.isKept;
    if (!this.isFramed) history[replaces ? "replaceState" : "pushState"](null, "", `#${text}`);
    else if (!replaces) this.earlier.push(this.text);
    this.open(text);
  }

  /** After Enter, Back leads to this view, whatever the next step is. */
  keep() {
    this.isKept = true;
  }

  /** A row of a list was picked, by the pointer or by a `key` as `PickList` names it. */
  pick(view, key) {
    this.go(view, key === "arrow");
    if (key === "enter") this.keep();
  }

  open(text) {
    Object.assign(this, { text, isKept: false });
    byId("back").hidden = this.earlier.length === 0;
    this.onChange(this.view);
  }
}
