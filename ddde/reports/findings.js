"use strict";
// Users' text enters the page only as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const PAGE = 40;
let group = null;
let limit = PAGE;

function element(tag, attributes, ...children) {
  const drawn = ["svg", "rect", "line", "text"].includes(tag);
  const made = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const taken = data.groups.map(() => 0);
for (const finding of data.findings) {
  finding.turn = taken[finding.group]++;
  const words = [data.columns[finding.column], finding.reason, finding.suggestion, ...data.rows[finding.row]];
  finding.text = words.join("\n").toLowerCase();
}
const ORDERS = {
  mixed: (a, b) => a.turn - b.turn || b.weight - a.weight,
  weight: (a, b) => b.weight - a.weight,
  row: (a, b) => a.row - b.row,
  column: (a, b) => a.column - b.column || b.weight - a.weight,
};

function matching() {
  const words = byId("search").value.trim().toLowerCase();
  const least = byId("least").value === "" ? -Infinity : Number(byId("least").value);
  return data.findings
    .filter((each) => (group === null || each.group === group) && each.weight >= least && each.text.includes(words))
    .sort(ORDERS[byId("order").value]);
}

// The suspect cell comes first, so that it is on the screen however wide the table is.
function rowTable(finding) {
  const first = [finding.column, ...finding.others];
  const rest = [...finding.others, ...[...data.columns.keys()].filter((column) => !first.includes(column))];
  const cell = (text, kind = "") => element("td", { class: kind, title: text }, text || (kind && "(blank)"));
  const line = (number, own) => {
    const cells = data.rows[number];
    const suggested = own && finding.suggestion !== null;
    return element("tr", { class: own ? "" : "similar" },
      cell(own ? String(number) : `like it: ${number}`),
      cell(cells[finding.column], own ? "blamed" : ""),
      cell(suggested ? finding.suggestion : "", suggested ? "suggested" : ""),
      ...rest.map((column) => cell(cells[column], own && finding.others.includes(column) ? "bearing" : "")));
  };
  const names = ["row", data.columns[finding.column], "suggestion", ...rest.map((column) => data.columns[column])];
  return element("div", { class: "scroll" }, element("table", {},
    element("tr", {}, ...names.map((name) => element("th", {}, name))),
    line(finding.row, true),
    ...finding.similar.map((number) => line(number, false))));
}

// Nested bands hold 90%, 70% and 40% of the expected values. A value far outside sits past a gap.
function bands({ quantiles, value }) {
  const [low, high] = [quantiles[0], quantiles.at(-1)];
  const reach = high - low || Math.abs(low) || 1;
  const x = (number) => Math.min(Math.max(220 + (120 * (number - (low + high) / 2)) / reach, 40), 400);
  const label = (number, y, fill) =>
    element("text", { x: x(number), y, fill, "text-anchor": "middle" }, String(Number(number.toPrecision(8))));
  const parts = [0, 1, 2].map((step) => {
    const left = x(quantiles[step]);
    return element("rect", { x: left - 1, width: x(quantiles.at(-1 - step)) - left + 2, y: 14, height: 12, fill: "#3f72cf", opacity: 0.3 });
  });
  parts.unshift(element("line", { x1: 20, x2: 420, y1: 20, y2: 20, stroke: "#c4cad5", "stroke-dasharray": "3" }));
  parts.push(label(low, 39, "#566072"), label(high, 39, "#566072"));
  if (value !== null) parts.push(element("rect", { x: x(value) - 1.5, width: 3, y: 12, height: 16, fill: "#b3261e" }), label(value, 9, "#b3261e"));
  return element("svg", { width: 440, height: 42, role: "img", "aria-label": `Expected from ${low} to ${high}` }, ...parts);
}

function expectation({ expected }) {
  if (expected.quantiles) return [element("h2", {}, "Expected in 9 of 10 such rows"), bands(expected)];
  const bars = expected.levels.filter(([, chance]) => chance >= 0.005).map(([level, chance]) => element("div", {},
    element("span", { class: "bar", style: `width: ${Math.max(120 * chance, 1)}px` }),
    element("small", {}, `${Math.round(100 * chance)}% ${level}`)));
  return bars.length ? [element("h2", {}, "Expected"), ...bars] : [];
}

function card(finding) {
  const { column, cause } = data.groups[finding.group];
  return element("article", {},
    element("p", {}, element("strong", {}, `${column}: ${cause}`), " ", element("small", {}, `${data.measure} ${finding.weight === Number.MAX_VALUE ? "∞" : finding.weight.toFixed(2)}`)),
    element("p", {}, finding.reason),
    rowTable(finding),
    ...expectation(finding));
}

function groupButton(index, name, count) {
  const button = element("button", {}, element("span", {}, ...name), element("span", { class: "count" }, count.toLocaleString("en")));
  button.onclick = () => { group = index; restart(); };
  return button;
}

function show() {
  const found = matching();
  byId("list").replaceChildren(...found.slice(0, limit).map(card));
  byId("more").hidden = found.length <= limit;
  const held = data.findings.length;
  const more = data.total > held ? ` The page holds ${held.toLocaleString("en")} of ${data.total.toLocaleString("en")}; the output table has them all.` : "";
  byId("shown").textContent = `${found.length.toLocaleString("en")} shown.${more}`;
  [...byId("groups").children].forEach((button, place) => button.setAttribute("aria-pressed", place - 1 === (group ?? -1)));
}

function restart() {
  limit = PAGE;
  show();
}

byId("groups").append(
  groupButton(null, ["All causes"], data.groups.reduce((sum, each) => sum + each.count, 0)),
  ...data.groups.map((each, index) => groupButton(index, [each.column, " ", element("small", {}, each.cause)], each.count)));
for (const id of ["search", "least", "order"]) byId(id).oninput = restart;
byId("more").onclick = () => { limit += PAGE; show(); };
byId("download").onclick = () => {
  const file = new Blob([data.header, ...matching().map((each) => each.line)], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "findings.csv" }).click();
};
show();
