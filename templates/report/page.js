"use strict";
// The language switch, and the search by package. All that comes from the index is added as text.

const MOST_ROWS = 60;
const CLAUSE = /^(<=|>=|==|!=|<|>)(\d+(?:\.\d+)*)(\.\*)?$/;
// The outcomes of a comparison that each operator accepts.
const ACCEPTED = { "<": [-1], "<=": [-1, 0], "==": [0], "!=": [-1, 1], ">=": [0, 1], ">": [1] };

const byId = (id) => document.getElementById(id);
const page = document.documentElement;
const index = JSON.parse(byId("index").textContent);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const label = (id) => byId(id).content.cloneNode(true);
const plainName = (name) => name.toLowerCase().replace(/[-_.]+/g, "-").replace(/:.*/, "");

// The numbers that a version begins with, after an OS package's epoch.
function numbersOf(version) {
  return version.replace(/^\d+[:!]/, "").match(/^[\d.]*/)[0].split(".").map(Number);
}

function compare(ours, theirs, length) {
  for (let place = 0; place < length; place++) {
    const outcome = Math.sign((ours[place] || 0) - (theirs[place] || 0));
    if (outcome) return outcome;
  }
  return 0;
}

function meets(version, [, operator, asked, star]) {
  const [ours, theirs] = [numbersOf(version), numbersOf(asked)];
  const length = star ? theirs.length : Math.max(ours.length, theirs.length);
  return ACCEPTED[operator].includes(compare(ours, theirs, length));
}

// Null if the range cannot be read. A Chinese keyboard gives full-width signs, which NFKC makes plain.
function parseQuestion(text) {
  const [, name, range] = text.normalize("NFKC").trim().match(/^([^<>=!~\s]*)([^]*)$/);
  const clauses = range ? range.replace(/\s/g, "").split(",").map((clause) => clause.match(CLAUSE)) : [];
  const isSound = (clause) => clause && (!clause[3] || ["==", "!="].includes(clause[1]));
  return name && clauses.every(isSound) ? { name: plainName(name.replace(/\*/g, "")), clauses } : null;
}

function find(question, onlyApproved) {
  const rows = [];
  for (const [kind, name, version, group] of index.packages) {
    if (!plainName(name).includes(question.name)) continue;
    if (!question.clauses.every((clause) => meets(version, clause))) continue;
    const all = index.groups[group].map((place) => index.environments[place]);
    const holders = onlyApproved ? all.filter((holder) => holder.channels.length) : all;
    if (holders.length) rows.push({ kind, name, version, holders, isExact: plainName(name) === question.name });
  }
  // `torch<2.9` is about torch, and not about torchvision, whose versions are all lower.
  const isKnown = index.packages.some(([, name]) => plainName(name) === question.name);
  const others = isKnown && question.clauses.length ? [] : rows.filter((row) => !row.isExact);
  return [...rows.filter((row) => row.isExact), ...others];
}

function holderLine(holder) {
  const line = element("div");
  for (const channel of holder.channels) {
    const tag = element("span", channel);
    tag.className = channel.includes("~") ? "tag target" : "tag";
    line.append(tag, " ");
  }
  const link = element("a", holder.cell);
  link.href = `#manifest-${holder.id}`;
  line.append(link, " ", element("code", holder.id));
  return line;
}

// Hundreds of environments may hold a package, so only those in a channel are always shown.
function holdersCell(holders) {
  const approved = holders.filter((holder) => holder.channels.length);
  const others = holders.filter((holder) => !holder.channels.length);
  if (others.length <= 3) return element("td", ...holders.map(holderLine));
  const folded = element("details", element("summary", label("not-approved"), ` (${others.length})`));
  folded.addEventListener("toggle", () => folded.append(...others.map(holderLine)), { once: true });
  return element("td", ...approved.map(holderLine), folded);
}

function tableRow({ kind, name, version, holders }) {
  const facts = [name, version, label(`kind-${kind}`)].map((fact) => element("td", fact));
  return element("tr", ...facts, holdersCell(holders));
}

function search() {
  const text = byId("search").value.trim();
  const question = parseQuestion(text);
  const rows = question ? find(question, byId("only-approved").checked) : [];
  const body = byId("found").tBodies[0];
  body.textContent = "";
  body.append(...rows.slice(0, MOST_ROWS).map(tableRow));
  byId("found").hidden = !rows.length;
  byId("no-match").hidden = !question || rows.length > 0;
  byId("bad-question").hidden = !text || Boolean(question);
  byId("too-many").hidden = rows.length <= MOST_ROWS;
}

if ("followsBrowser" in page.dataset && navigator.language.startsWith("zh")) page.lang = "zh";
byId("language").addEventListener("click", () => (page.lang = page.lang === "zh" ? "en" : "zh"));
byId("search").addEventListener("input", search);
byId("only-approved").addEventListener("change", search);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && document.querySelector(".panel:target")) location.hash = "closed";
});
