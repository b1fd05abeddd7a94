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
const state = { search: "", column: "", least: "", order: "mixed", unmarked: false, hidden: {}, verdicts: {}, edits: {} };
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

function searched() {
  const words = state.search.trim().toLowerCase();
  const least = state.least === "" ? -Infinity : Number(state.least);
  const isOfRow = (each) => String(each.row) === words.replace(/^row /, "");
  const found = data.findings
    .filter((each) => isOfRow(each) || each.text.includes(words))
    .filter((each) => !(state.unmarked && state.verdicts[each.id]));
  return found.filter((each) => Number(each.weight.toFixed(2)) >= least);
}

function paint(article) {
  const finding = data.findings[article.dataset.id];
  const verdict = state.verdicts[finding.id] ?? "";
  article.dataset.verdict = verdict;
  for (const button of article.querySelectorAll("button[aria-pressed]")) button.setAttribute("aria-pressed", button.value === verdict);
  const edit = article.querySelector("input");
  edit.value = state.edits[finding.id] ?? finding.suggestion ?? "";
  edit.setCustomValidity("");
}

// Without a verdict of "wrong", a correction has no meaning.
function mark(article, verdict) {
  const { id } = article.dataset;
  if (verdict) state.verdicts[id] = verdict;
  else delete state.verdicts[id];
  if (verdict !== "wrong") delete state.edits[id];
  paint(article);
  remember();
  showStatus();
}

// The reviewer has not seen each of these suggestions, so only a sure one may become a repair.
function markAll(verdict) {
  for (const { id, isSure } of listed.filter((each) => !state.verdicts[each.id])) {
    state.verdicts[id] = verdict;
    if (verdict === "wrong" && !isSure) state.edits[id] = "";
  }
  change({});
}

function showGroup(finding) {
  const hidden = Object.fromEntries(data.causes.map((_, cause) => [cause, cause !== finding.cause]));
  change({ search: "", column: String(finding.column), hidden });
  byId("list").firstElementChild?.focus();
}

// A number may have its column's own signs and unit, and no other words.
function faultOf(text, finding) {
  const example = data.examples[finding.column];
  const isForeign = (letter) => !`${example}0123456789.,+-()eE `.includes(letter);
  const isNumber = /\d/.test(text) && ![...text].some(isForeign);
  return example && text.trim() && !isNumber ? `Write a number, such as ${example}` : "";
}

function correctionField(finding) {
  const edit = element("input", { autocomplete: "off" });
  let before = {};
  edit.onfocus = () => { before = { verdict: state.verdicts[finding.id], text: state.edits[finding.id] }; };
  const restore = () => {
    state.edits[finding.id] = before.text;
    mark(edit.closest("article"), before.verdict);
  };
  edit.oninput = () => {
    const typed = edit.value;
    const fault = faultOf(typed, finding);
    state.edits[finding.id] = typed;
    if (fault) restore();
    else mark(edit.closest("article"), "wrong");
    if (fault) edit.value = typed;
    edit.setCustomValidity(fault);
  };
  edit.onkeydown = ({ key }) => {
    if (key === "Escape") restore();
    if (key === "Escape" || (key === "Enter" && edit.reportValidity())) edit.closest("article").focus();
  };
  return edit;
}

function reviewCard(finding) {
  if (!data.reviews) return card(finding);
  const buttons = ["right", "wrong"].map((value) => element("button", { value, "aria-pressed": false }, `The cell is ${value}`));
  buttons.push(element("button", { value: "" }, "Clear"));
  const size = turns.get(heading(finding));
  const group = element("button", {}, `Show all ${count(size)} like this`);
  group.hidden = size === 1;
  group.onclick = () => showGroup(finding);
  const correction = element("label", {}, "It should be ", correctionField(finding));
  const article = card(finding, element("div", { class: "verdict" }, ...buttons, correction, group));
  article.dataset.id = finding.id;
  for (const button of buttons) button.onclick = () => mark(article, button.value);
  paint(article);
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
  byId("unmarked").checked = state.unmarked;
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
  marks.g = () => showGroup(data.findings[article.dataset.id]);
  if (data.reviews) moves.s = () => byId("save").click();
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
byId("unmarked").onchange = () => change({ unmarked: byId("unmarked").checked });
for (const verdict of ["right", "wrong"]) byId(`all-${verdict}`).onclick = () => markAll(verdict);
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
