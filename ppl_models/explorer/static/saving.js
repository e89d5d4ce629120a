// A chart as a picture, and its numbers as a table.

function download(name, address) {
  element("a", { download: name.replace(/[^\p{L}\p{N}.]+/gu, "-").slice(-100), href: address }).click();
}

/** A spreadsheet would run text that begins as a formula does, so that gets an apostrophe. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

/** Links that save the chart in `node`. `describe` gives its `title`, the lines of its `key`, and its `rows`. */
function saveLinks(node, describe) {
  const picture = async (format) => {
    const { title, key } = describe();
    const lines = [`<b>${literal(shortened(title, 80))}</b>`, ...key.filter(Boolean)];
    const layout = {
      ...structuredClone(node.layout),
      title: { text: lines.join("<br>"), font: { size: 13 }, x: 0.02, y: 1, yanchor: "top", pad: { t: 24 } },
      paper_bgcolor: colour("paper"),
      margin: { l: 20, r: 20, t: 50 + 18 * lines.length, b: 40 },
    };
    const size = { width: 800, height: node.clientHeight + layout.margin.t + 60, scale: format === "png" ? 3 : 1 };
    download(`${title}.${format}`, await Plotly.toImage({ data: node.data, layout }, { format, ...size }));
  };
  const table = () => {
    const { title, rows } = describe();
    const text = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
    download(`${title}.csv`, URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })));
  };
  const link = (name, onclick) => [" ", element("button", { class: "link", onclick }, name)];
  const links = [link("SVG", () => picture("svg")), link("PNG", () => picture("png")), link("CSV", table)];
  return element("span", { class: "save" }, "Save as", links);
}
