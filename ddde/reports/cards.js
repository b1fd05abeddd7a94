"use strict";
// One finding as a card. Users' text enters the page only as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const DRAWN = ["svg", "rect", "line", "text", "path", "circle"];

function element(tag, attributes, ...children) {
  const made = DRAWN.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Marks the letters at these places.
function marked(text, places) {
  return text ? [...text].map((letter, place) => (places.includes(place) ? element("mark", {}, letter) : letter)) : ["(blank)"];
}

// The suspect cell comes first, so that it is on the screen however wide the table is.
function rowTable(finding) {
  const first = [finding.column, ...finding.others];
  const rest = [...finding.others, ...[...data.columns.keys()].filter((column) => !first.includes(column))];
  const cell = (text, kind = "") => element("td", { class: kind, title: text }, text || (kind && "(blank)"));
  const whole = (text, places, kind) =>
    element("td", { class: `whole ${kind}`, style: `--length: ${(text || "(blank)").length + 4}` }, ...marked(text, places));
  const own = data.rows[finding.row];
  const value = own[finding.column];
  const names = ["row", data.columns[finding.column], "suggestion", ...rest.map((column) => data.columns[column])];
  return element("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": `Row ${finding.row}` }, element("table", {},
    element("tr", {}, ...names.map((name) => element("th", {}, name))),
    element("tr", {},
      cell(String(finding.row)),
      whole(value, finding.differing[0], "blamed"),
      finding.suggestion === null ? cell("") : whole(finding.suggestion, finding.differing[1], "suggested"),
      ...rest.map((column) => cell(own[column], finding.others.includes(column) ? "bearing" : ""))),
    ...finding.similar.map((number) => element("tr", { class: "similar" },
      cell(`like it: ${number}`),
      cell(data.rows[number][finding.column]),
      cell(""),
      ...rest.map((column) => cell(data.rows[number][column]))))));
}

// Nested bands hold 90%, 70% and 40% of the expected values. A value far outside sits past a gap.
function bands({ quantiles, value, labels }) {
  const [low, high] = [quantiles[0], quantiles.at(-1)];
  const reach = high - low || Math.abs(low) || 1;
  const x = (number) => Math.min(Math.max(160 + (100 * (number - (low + high) / 2)) / reach, 35), 285);
  const label = (number, text, y, fill) => element("text", { x: x(number), y, fill, "text-anchor": "middle" }, text);
  const parts = [0, 1, 2].map((step) => {
    const left = x(quantiles[step]);
    return element("rect", { x: left - 1, width: x(quantiles.at(-1 - step)) - left + 2, y: 14, height: 12, fill: "#3f72cf", opacity: 0.3 });
  });
  parts.unshift(element("line", { x1: 10, x2: 310, y1: 20, y2: 20, stroke: "#c4cad5", "stroke-dasharray": "3" }));
  parts.push(label(low, labels[0], 39, "#566072"), label(high, labels[1], 39, "#566072"));
  if (value !== null) parts.push(element("rect", { x: x(value) - 1.5, width: 3, y: 12, height: 16, fill: "#b3261e" }), label(value, labels[2], 9, "#b3261e"));
  return element("svg", { width: 320, height: 42, role: "img", "aria-label": `Expected from ${labels[0]} to ${labels[1]}` }, ...parts);
}

function expectation({ expected }) {
  if (expected.quantiles) return [element("h3", {}, "Expected in 9 of 10 such rows"), bands(expected)];
  const bars = expected.levels.filter(([, chance]) => chance >= 0.005).map(([level, chance]) => element("p", {},
    element("span", { class: "bar", style: `width: ${Math.max(120 * chance, 1)}px` }),
    element("small", {}, `${Math.round(100 * chance)}% ${level}`)));
  return bars.length ? [element("h3", {}, "Expected"), ...bars] : [];
}

const heading = (finding) => `${data.columns[finding.column]}: ${data.causes[finding.cause]}`;

function card(finding, ...controls) {
  const weight = finding.weight === Number.MAX_VALUE ? "∞" : finding.weight.toFixed(2);
  return element("article", { tabindex: -1 },
    element("p", {}, element("strong", {}, heading(finding)), " ", element("small", {}, `${data.measure} ${weight}`)),
    element("p", {}, finding.reason),
    rowTable(finding),
    ...expectation(finding),
    ...controls);
}
