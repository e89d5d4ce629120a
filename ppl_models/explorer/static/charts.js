// What all charts share: Plotly, the theme, and drawing again when the theme or the size changes.

/** The text that `page.py` compressed into the element. */
async function unpack(id) {
  const binary = atob(byId(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

let plotlyLoaded; // Plotly takes longer to start than all the rest, so the text does not wait for it
function loadPlotly() {
  const run = (code) => document.head.append(element("script", {}, code));
  plotlyLoaded ??= unpack("plotly").then(run);
  return plotlyLoaded;
}

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const faint = (hex, opacity) => `rgba(${[1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16))},${opacity})`;
const shortened = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);

/** Plotly reads tags, entities, `%{templates}` and `$formulas$` in its text. Users' text goes through this. */
const literal = (text) => text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

const charts = new Map(); // from an element to the function that gives its traces and layout
const resizes = new ResizeObserver((entries) => entries.forEach((entry) => redraw(entry.target)));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => charts.forEach((_, node) => redraw(node)));

// Printing does not wait for a chart to be drawn again, so each is scaled to a width that any paper has.
const PRINTED_WIDTH = 660;
const drawn = () => [...charts.keys()].filter((node) => node.layout);
addEventListener("beforeprint", () =>
  drawn().forEach((node) => (node.firstChild.style.zoom = Math.min(1, PRINTED_WIDTH / node.layout.width))),
);
addEventListener("afterprint", () => drawn().forEach((node) => (node.firstChild.style.zoom = "")));

/** Draw in `node` whenever it has a new size, which includes when it is first shown. */
function chart(node, figure) {
  charts.set(node, figure);
  resizes.observe(node);
  return node;
}

async function redraw(node) {
  await loadPlotly();
  for (const old of [...charts.keys()].filter((other) => !other.isConnected)) {
    charts.delete(old);
    resizes.unobserve(old);
    Plotly.purge(old);
  }
  if (!charts.has(node) || !node.clientWidth) return;
  const { traces, layout, listeners = {} } = charts.get(node)(node.clientWidth);
  const themed = {
    width: node.clientWidth,
    height: node.clientHeight,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(node).fontFamily, size: 12, color: colour("quiet") },
    dragmode: false, // or a swipe would not scroll the page
    hovermode: "closest",
    hoverlabel: {
      bgcolor: colour("paper"),
      bordercolor: colour("quiet"),
      font: { color: colour("ink") },
      align: "left",
    },
    showlegend: false,
  };
  const config = { displayModeBar: false, showTips: false, doubleClick: false };
  await Plotly.react(node, traces, { ...themed, ...layout }, config);
  for (const [name, listener] of Object.entries(listeners)) {
    node.removeAllListeners(name);
    node.on(name, listener);
  }
}
