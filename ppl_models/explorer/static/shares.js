// The shares of a topic, or of a word's senses, in each group of a metadata column.
//
// A series has `share`, `lower`, `upper` and `tokens` for each group. A group with no share has no token. One with no
// interval is drawn hollow, and no line or band goes through it. It is a single unit, unless the topic `isUnfound`.

const ROW_HEIGHT = 20;
const MANY_ROWS = 15;

const groupsWith = (series, name) => [...series.share.keys()].filter((group) => series[name][group] !== null);
const loneGroups = (series) => groupsWith(series, "share").filter((group) => series.lower[group] === null);
const seriesColour = (i) => `--colour: var(--series-${i})`;

const whyLone = (series, unit) => `${series.isUnfound ? "other documents do not give this topic" : `one ${unit}`}, so no interval`;
const best = (groups, score) => groups.reduce((found, group) => (score(group) > score(found) ? group : found));

/**
 * What a topic is sorted and coloured by, or null: its `value`, as a `text` and a `sentence`, and as named `cells`.
 */
function standing(series, column, unit) {
  return column.kind === "category" ? gap(series, column) : peak(series, column, unit);
}

/** The period with the highest share. */
function peak(series, column, unit) {
  const groups = groupsWith(series, "share").filter((group) => series.share[group] > 0);
  if (!groups.length) return null;
  const high = best(groups, (group) => series.share[group]);
  const [period, share] = [column.periods[high], series.share[high]];
  return {
    value: onScale(column.x[high]),
    text: `${period} · ${percent(share)}`,
    sentence: [`Peak: ${period}, at ${shareText(series, high, unit)}.`],
    cells: { peak: period, "share at the peak": share },
  };
}

/** The clearest difference between two groups. Its bounds are made from theirs, as by Newcombe. */
function gap(series, column) {
  const { share, lower, upper } = series;
  const sure = groupsWith(series, "lower");
  if (sure.length < 2) return null;
  const high = best(sure, (group) => lower[group]);
  const low = best(sure, (group) => (group === high ? -Infinity : -upper[group]));
  const [a, b] = share[high] >= share[low] ? [high, low] : [low, high];
  const value = share[a] - share[b];
  const least = value - Math.hypot(share[a] - lower[a], upper[b] - share[b]);
  const most = value + Math.hypot(upper[a] - share[a], share[b] - lower[b]);
  const isUnclear = least <= 0;
  const points = (x) => percent(x).replace("%", "");
  const sentence = [
    isolated(column.labels[a]), " is above ", isolated(column.labels[b]),
    ` by ${points(value)} percentage points (90% interval: ${points(least)} to ${points(most)}).`,
    isUnclear ? " That could be chance." : "",
    sure.length > 2 ? " These two were picked for differing most, so that overstates it." : "",
  ];
  return {
    value,
    isUnclear,
    text: [isolated(shortened(column.labels[a], 12)), ` +${points(value)} pts`, isUnclear && ", unclear"],
    sentence,
    cells: { higher: column.labels[a], lower: column.labels[b], gap: value, "gap from": least, "gap to": most },
  };
}

const onScale = (x) => (typeof x === "string" ? Date.parse(x.replace(" ", "T")) : x);

function shareText(series, group, unit) {
  const [share, lower, upper] = [series.share[group], series.lower[group], series.upper[group]];
  const interval = lower === null ? whyLone(series, unit) : `${percent(lower)} to ${percent(upper)}`;
  return `${percent(share)} (${interval})`;
}

/** Runs of groups that follow one another. */
function runs(groups) {
  const found = [];
  for (const group of groups) {
    if (found.at(-1)?.at(-1) === group - 1) found.at(-1).push(group);
    else found.push([group]);
  }
  return found;
}

/** A series' traces. `positions` has each group's place along its axis, which for categories is the vertical one. */
function seriesTraces(series, column, positions, hue, unit) {
  const [along, across] = column.kind === "category" ? ["y", "x"] : ["x", "y"];
  const at = (groups, name) => groups.map((group) => series[name][group]);
  const describe = (group) => [column.labels[group], series.name, shareText(series, group, unit)].filter(Boolean);
  const points = (groups, style) => ({
    [along]: groups.map((group) => positions[group]),
    [across]: at(groups, "share"),
    hovertext: groups.map((group) => describe(group).map(literal).join("<br>")),
    hoverinfo: "text",
    mode: "markers",
    marker: { color: hue, size: 7 },
    cliponaxis: false,
    ...style,
  });
  const band = (run) => ({
    x: [...run, ...run.toReversed()].map((group) => positions[group]),
    y: [...at(run, "upper"), ...at(run.toReversed(), "lower")],
    mode: "none",
    fill: "toself",
    fillcolor: faint(hue, 0.18),
    hoverinfo: "skip",
  });
  const bars = (groups) => ({
    array: groups.map((group) => series.upper[group] - series.share[group]),
    arrayminus: groups.map((group) => series.share[group] - series.lower[group]),
    color: faint(hue, 0.6),
    thickness: 2,
    width: 0,
  });

  const sure = groupsWith(series, "lower");
  const joined = column.kind === "category" ? [] : runs(sure).filter((run) => run.length > 1);
  const apart = sure.filter((group) => !joined.some((run) => run.includes(group)));
  const line = { color: hue, width: 2, dash: series.isUnstable ? "dot" : "solid" };
  return [
    ...joined.map(band),
    ...joined.map((run) => points(run, { mode: "lines+markers", line, marker: { color: hue, size: 5 } })),
    points(apart, { [`error_${across}`]: bars(apart) }),
    points(loneGroups(series), { marker: { color: hue, size: 7, symbol: "circle-open", opacity: 0.75 } }),
  ];
}

function groupAxis(column, width) {
  if (column.kind === "category") {
    const ticktext = column.labels.map((label) => literal(shortened(label, Math.round(width / 20))));
    return { tickvals: [...ticktext.keys()], ticktext, range: [ticktext.length - 0.5, -0.5] };
  }
  const nticks = Math.max(3, Math.min(9, Math.round(width / 65)));
  if (column.kind === "date") return { type: "date", nticks, showgrid: false };
  const span = column.x.at(-1) - column.x[0];
  const wholeSteps = span <= nticks && column.x.every((x) => Number.isInteger(2 * x)) && span >= 1 ? { dtick: 1 } : {};
  return { type: "linear", nticks, showgrid: false, tickformat: "~f", ...wholeSteps }; // years as 2008, not 2,008.5
}

function sharesFigure(allSeries, column, unit, width) {
  const isCategory = column.kind === "category";
  const traces = allSeries.flatMap((series, i) => {
    const shift = (0.7 * (i + 0.5)) / allSeries.length - 0.35; // the senses share a category's row
    const positions = isCategory ? column.labels.map((_, group) => group + shift) : column.x;
    return seriesTraces(series, column, positions, colour(`series-${i}`), unit);
  });
  const lines = { gridcolor: colour("line"), zerolinecolor: colour("line") };
  const axis = { ...lines, fixedrange: true, automargin: true, ticklabelstandoff: 4 };
  const groups = { ...axis, zeroline: false, ...groupAxis(column, width) };
  const range = allSeries.length > 1 ? { range: [0, 1.02], dtick: 0.25 } : { rangemode: "tozero", nticks: 6 };
  const shares = { ...axis, ...range, tickformat: "~%", tickangle: 0 };
  if (isCategory && column.labels.length > MANY_ROWS) shares.side = "top"; // where it is seen without scrolling
  const axes = isCategory ? { xaxis: shares, yaxis: groups } : { xaxis: groups, yaxis: shares };
  return { traces, layout: { ...axes, margin: { l: 10, r: 16, t: 8, b: 24 } } };
}

function sharesTable(allSeries, column, unit) {
  const row = (tag, [first, ...rest]) =>
    element("tr", {}, element(tag, { class: "text" }, isolated(first)), rest.map((text) => element(tag, {}, text)));
  const heads = allSeries.flatMap((series) => [series.name ?? "Share", "Tokens"]);
  const rows = groupsWith(allSeries[0], "share").map((group) => {
    const cells = allSeries.flatMap((series) => [shareText(series, group, unit), count(series.tokens[group])]);
    return row("td", [column.labels[group], ...cells]);
  });
  return element("table", { class: "numbers" }, row("th", [column.name, ...heads]), rows);
}

/** The chart, with its key and its numbers. */
function sharesView(allSeries, column, unit, subject) {
  const rowHeight = Math.max(ROW_HEIGHT, 10 * allSeries.length);
  const height = column.kind === "category" ? 50 + rowHeight * column.labels.length : 210;
  const attributes = { style: `height: ${height}px`, role: "img", "aria-label": `Shares by ${column.name}` };
  const named = allSeries.filter((series) => series.name);
  const hollow = loneGroups(allSeries[0]).length > 0 && `○ ${whyLone(allSeries[0], unit)}`;
  const key = [
    ...named.map((series, i) => [element("span", { class: "dot", style: seriesColour(i) }), series.name]),
    `90% intervals, taking each ${unit} as independent`,
    hollow,
    column.missing > 0 && `Documents without a group, and left out: ${count(column.missing)}`,
  ];
  const node = chart(element("div", attributes), (width) => sharesFigure(allSeries, column, unit, width));
  const coloured = (series, i) => `<span style="color:${colour(`series-${i}`)}">● ${literal(series.name)}</span>`;
  const names = ["share", "lower", "upper", "tokens"];
  const lines = (series) =>
    groupsWith(series, "share").map((i) => [series.name ?? subject, column.labels[i], ...names.map((x) => series[x][i])]);
  const describe = () => ({
    title: `${subject} by ${column.name}`,
    key: [
      ...named.map(coloured),
      literal(`Shares, with 90% intervals that take each ${unit} as independent`),
      hollow && literal(hollow),
    ],
    rows: [["series", column.name, ...names], ...allSeries.flatMap(lines)],
  });
  key.push(saveLinks(node, describe));
  return [
    node,
    element("p", { class: "key" }, key.filter(Boolean).map((entry) => element("span", {}, entry))),
    element("details", {}, element("summary", {}, "The numbers"), sharesTable(allSeries, column, unit)),
  ];
}

/** A heading with a choice among `columns`, over the `body` for the chosen one. */
function byColumn(heading, columns, chosen, body, onChoose) {
  if (columns.length === 1) return [element("h3", {}, `${heading} by `, isolated(columns[0].name)), body];
  const options = columns.map((column, i) => new Option(shortened(column.name, 40), i, false, i === chosen));
  const onchange = () => {
    const panel = select.closest("article");
    onChoose(columns[select.selectedIndex].name);
    panel.querySelector("select").focus(); // the panel was drawn anew
  };
  const select = element("select", { onchange }, options);
  return [element("h3", {}, element("label", {}, `${heading} by`, select)), body];
}
