// The list of findings: its filters, the reviewer's verdicts, and the files to save.
const PAGE = 40;
const FIELDS = ["search", "column", "least", "order"];
const ORDERS = {
  mixed: (a, b) => a.turn - b.turn || b.weight - a.weight,
  weight: (a, b) => b.weight - a.weight,
  row: (a, b) => a.row - b.row,
  column: (a, b) => a.column - b.column || b.weight - a.weight,
};
// The controls, the list and the files all follow this one state, which outlasts a reload.
const state = { search: "", column: "", least: "", order: "mixed", hidden: {}, verdicts: {}, edits: {} };
let listed = [];
let isStored = true;

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    isStored = false;
  }
}

const remember = () => withStorage((storage) => storage.setItem(data.key, JSON.stringify(state)));
const count = (number) => number.toLocaleString("en");

const turns = new Map();
data.findings.forEach((finding, id) => {
  finding.id = id;
  finding.turn = turns.get(heading(finding)) ?? 0;
  turns.set(heading(finding), finding.turn + 1);
  finding.text = [heading(finding), finding.reason, finding.suggestion, ...data.rows[finding.row]].join("\n").toLowerCase();
});

const inColumn = (finding) => state.column === "" || finding.column === Number(state.column);
const isOfShownCause = (finding) => !state.hidden[finding.cause];

// A number alone finds that row, if it has a finding.
function searched() {
  const words = state.search.trim().toLowerCase();
  const least = state.least === "" ? -Infinity : Number(state.least);
  const ofRow = data.findings.filter((each) => String(each.row) === words.replace(/^row /, ""));
  const found = ofRow.length ? ofRow : data.findings.filter((each) => each.text.includes(words));
  return found.filter((each) => Number(each.weight.toFixed(2)) >= least);
}

function paint(article, finding) {
  const verdict = state.verdicts[finding.id] ?? "";
  article.dataset.verdict = verdict;
  for (const button of article.querySelectorAll("button")) button.setAttribute("aria-pressed", button.value === verdict);
}

function mark(article, verdict) {
  const finding = data.findings[article.dataset.id];
  if (verdict) state.verdicts[finding.id] = verdict;
  else delete state.verdicts[finding.id];
  paint(article, finding);
  remember();
  showStatus();
}

function reviewCard(finding) {
  if (!data.reviews) return card(finding);
  const buttons = ["right", "wrong"].map((value) => element("button", { value }, `The cell is ${value}`));
  const edit = element("input", { autocomplete: "off" });
  edit.value = state.edits[finding.id] ?? finding.suggestion ?? "";
  const article = card(finding, element("div", { class: "verdict" }, ...buttons, element("label", {}, "It should be ", edit)));
  article.dataset.id = finding.id;
  for (const button of buttons) button.onclick = () => mark(article, state.verdicts[finding.id] === button.value ? "" : button.value);
  edit.oninput = () => {
    state.edits[finding.id] = edit.value;
    mark(article, "wrong");
  };
  edit.onkeydown = ({ key }) => {
    if (key === "Enter" || key === "Escape") article.focus();
  };
  paint(article, finding);
  return article;
}

function showStatus() {
  const held = data.findings.length;
  const marks = Object.keys(state.verdicts).length;
  byId("shown").textContent = [
    `${count(listed.length)} shown.`,
    marks ? `${count(marks)} marked.` : "",
    marks && !isStored ? "This browser keeps no marks, so save the decisions before you leave." : "",
    data.total > held ? `The page holds ${count(held)} of ${count(data.total)}; the output table has them all.` : "",
  ].join(" ").trim();
}

function showMore() {
  const start = byId("list").children.length;
  const cards = listed.slice(start, start + PAGE).map(reviewCard);
  byId("list").append(...cards);
  byId("more").hidden = listed.length <= start + PAGE;
  return cards[0];
}

// Each total follows every filter but its own.
function showTotals(id, findings, key) {
  const totals = {};
  for (const finding of findings) totals[finding[key]] = (totals[finding[key]] ?? 0) + 1;
  for (const entry of byId(id).children) {
    const total = totals[entry.dataset.key] ?? 0;
    entry.querySelector(".count").textContent = count(total);
    entry.hidden = !total && !(key === "column" && entry.dataset.key === state.column);
  }
}

function show() {
  const found = searched();
  listed = found.filter(inColumn).filter(isOfShownCause).sort(ORDERS[state.order]);
  showTotals("columns", found.filter(isOfShownCause), "column");
  showTotals("causes", found.filter(inColumn), "cause");
  for (const button of byId("columns").children) button.setAttribute("aria-pressed", button.dataset.key === state.column);
  for (const label of byId("causes").children) label.control.checked = !state.hidden[label.dataset.key];
  for (const id of FIELDS.filter((id) => byId(id).value !== state[id])) byId(id).value = state[id];
  byId("list").replaceChildren();
  showMore();
  showStatus();
}

function change(values) {
  Object.assign(state, values);
  remember();
  show();
}

function csvLine(cells) {
  return cells.map((cell) => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell)).join(",") + "\r\n";
}

// The stored cells are guarded already. What the reviewer typed must not become a formula either.
function record(finding) {
  const cells = [...finding.record];
  const typed = state.edits[finding.id];
  if (typed !== undefined) cells[data.header.indexOf("suggestion")] = /^\s*[=+@-]/.test(typed) && isNaN(typed) ? `'${typed}` : typed;
  if (data.reviews) cells[data.header.indexOf("verdict")] = state.verdicts[finding.id] ?? "";
  return cells;
}

function download(name, records) {
  const file = new Blob(["\ufeff", ...[data.header, ...records].map(csvLine)], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: name }).click();
}

function onKey(event) {
  if (event.target.matches("select, input:not([type=checkbox])") || event.ctrlKey || event.metaKey || event.altKey) return;
  const article = event.target.closest("article");
  const next = () => (article ? article.nextElementSibling ?? showMore() : byId("list").firstElementChild)?.focus();
  const judge = (verdict) => () => {
    mark(article, verdict);
    if (verdict) next();
  };
  const moves = { j: next, k: () => article?.previousElementSibling?.focus() };
  const marks = { r: judge("right"), w: judge("wrong"), u: judge(""), e: () => article.querySelector("input").select() };
  const action = { ...moves, ...(article && data.reviews ? marks : {}) }[event.key.toLowerCase()];
  if (action) {
    event.preventDefault();
    action();
  }
}

const total = () => element("span", { class: "count" });
byId("column").append(
  element("option", { value: "" }, "All columns"),
  ...data.blamed.map((column) => element("option", { value: column }, data.columns[column])));
for (const column of data.blamed.map(String)) {
  const button = element("button", { "data-key": column }, data.columns[column], total());
  button.onclick = () => change({ column: state.column === column ? "" : column });
  byId("columns").append(button);
}
data.causes.forEach((cause, key) => {
  const box = element("input", { type: "checkbox", autocomplete: "off" });
  box.onchange = () => change({ hidden: { ...state.hidden, [key]: !box.checked } });
  byId("causes").append(element("label", { "data-key": key }, box, cause, total()));
});
for (const id of FIELDS) byId(id).oninput = () => change({ [id]: byId(id).value });
byId("more").onclick = () => showMore().focus();
byId("download").onclick = () => download("findings.csv", listed.map(record));
byId("save").onclick = () => download("decisions.csv", [...data.earlier, ...data.findings.filter((each) => state.verdicts[each.id]).map(record)]);
document.addEventListener("keydown", onKey);

function restore() {
  withStorage((storage) => Object.assign(state, JSON.parse(storage.getItem(data.key))));
  show();
}

restore();
// Another tab may hold the same page.
window.addEventListener("storage", ({ key }) => key === data.key && restore());
