"use strict";

const byId = (id) => document.getElementById(id);
const { question, classes, columns, groups } = JSON.parse(byId("data").textContent);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const say = (words) => (byId("said").textContent = words);
const folded = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ");

// An item is one meme, or several copies of one.
const items = [...document.querySelectorAll(".item")].map((node, index) => ({
  node,
  index,
  memes: groups[index],
}));
const itemOf = new Map(items.map((item) => [item.node, item]));
const itemAround = (node) => itemOf.get(node?.closest?.(".item"));
const batches = document.querySelectorAll(".batch");
const memes = groups.flat();
const onPage = new Set(memes.map((meme) => meme.key));

// ---- Decisions
// Each is { label, at, filed, row }, by its meme's key. `filed` is the label that was last saved to
// a file. `row` is kept until then, so that a page which lacks the meme can still save it.
// Each has an entry of its own in the storage, so that two tabs never overwrite each other's.

const UNDECIDED = null;
const SKIPPED = "";
const PREFIX = `memefuse:${question}:`;
const decisions = new Map();
const undoable = [];

const labelOf = (meme) => decisions.get(meme.key)?.label ?? UNDECIDED;
const isUnsaved = (decision) => Boolean(decision) && (decision.label || "") !== (decision.filed || "");

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    byId("trouble").hidden = false;
    byId("trouble").textContent =
      "This browser's storage is full or turned off, so decisions will not survive a reload. " +
      "Save the CSV before you leave.";
  }
}

function take(name, json) {
  if (!name?.startsWith(PREFIX)) return;
  try {
    const decision = JSON.parse(json);
    if (![UNDECIDED, SKIPPED, ...classes].includes(decision.label)) return;
    if (new Date(decision.at).toISOString()) decisions.set(name.slice(PREFIX.length), decision);
  } catch {
    // A damaged or a removed entry leaves this page's own decision as it is.
  }
}

function keep(key, decision) {
  if (!isUnsaved(decision)) delete decision.row;
  decisions.set(key, decision);
  withStorage((storage) => storage.setItem(PREFIX + key, JSON.stringify(decision)));
}

function record(meme, label) {
  const before = decisions.get(meme.key);
  const at = Math.max(Date.now(), (before?.at ?? 0) + 1); // Later, even if the clock went back.
  keep(meme.key, { label, at, filed: before?.filed, row: meme.row });
}

function decide(item, chosen, label) {
  undoable.push({ item, before: chosen.map((meme) => [meme, labelOf(meme)]) });
  for (const meme of chosen) record(meme, label);
  const copies = chosen.length > 1 ? ` (${chosen.length} copies)` : "";
  say(`${label === UNDECIDED ? "Cleared" : nameOf(label)}: ${chosen[0].row.id}${copies}`);
}

function decideAndMoveOn(label) {
  if (!current) return;
  decide(current, current.memes, label);
  const later = shown.slice(shown.indexOf(current) + 1);
  const next = later.find(isOpen) ?? later[0] ?? shown.find(isOpen) ?? current;
  refresh();
  moveTo(next);
}

function clear() {
  if (!current) return;
  decide(current, current.memes, UNDECIDED);
  refresh();
}

function undo() {
  if (!undoable.length) return say("Nothing to undo.");
  const { item, before } = undoable.pop();
  for (const [meme, label] of before) record(meme, label);
  if (!item.memes.some(readFilters())) byId("filters").reset();
  refresh();
  moveTo(item);
  say(`Undone: ${before[0][0].row.id}`);
}

// ---- The CSV file

// The apostrophe keeps a spreadsheet from running the cell as a formula. `train` takes it off.
const asCell = (text) => `"${text.replace(/^(?=['\s]*[=+\-@])/, "'").replaceAll('"', '""')}"`;
const fromCell = (cell) =>
  cell.replace(/^"|"$/g, "").replaceAll('""', '"').replace(/^'(?=['\s]*[=+\-@])/, "");

function download(rowsByKey) {
  const lines = [];
  for (const [key, row] of rowsByKey) {
    const decision = decisions.get(key);
    // A label that was saved and then cleared is written as empty, which overrides the older file.
    if (!decision || (!decision.label && decision.filed === undefined)) continue;
    const label = decision.label || "";
    const cells = { ...row, label, decided_at: new Date(decision.at).toISOString(), meme_key: key };
    lines.push({ key, label, text: columns.map((name) => asCell(cells[name])).join(",") });
  }
  if (!lines.length) return say("No meme has a label yet, so there is nothing to save.");
  // Excel reads UTF-8 only after a byte order mark.
  const text = `\ufeff${[columns.join(","), ...lines.map((line) => line.text)].join("\r\n")}\r\n`;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = "decisions.csv";
  link.click();
  for (const { key, label } of lines) keep(key, { ...decisions.get(key), filed: label });
  refresh();
  say(`Downloaded decisions.csv, with ${counted(lines.filter((line) => line.label).length, "label")}.`);
}

const unsavedElsewhere = () => [...decisions].filter(([key, { row }]) => row && !onPage.has(key));

function parseCsv(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cell = new RegExp(`("[^"]*(?:""[^"]*)*"|[^${separator}\r\n]*)(${separator}|\r\n?|\n|$)`, "g");
  const rows = [[]];
  for (const [, value, end] of text.matchAll(cell)) {
    rows.at(-1).push(fromCell(value).trim());
    if (end !== separator) rows.push([]);
  }
  return rows.slice(1).map((row) => Object.fromEntries(rows[0].map((name, at) => [name, row[at]])));
}

// Reads a label that was typed in a spreadsheet, as `train` does. Undefined if it names no class.
function readLabel(cell) {
  const name = folded(cell).replace(/[_-]/g, " ");
  if (classes.length === 2 && ["1", "0"].includes(name)) return classes[name === "1" ? 0 : 1];
  return [...classes, ""].find((each) => folded(each).replace(/[_-]/g, " ") === name);
}

async function load(files) {
  const other = [...files].find((file) => !/\.[ct]sv$/i.test(file.name));
  if (other) return say(`${other.name} is not a CSV file. Save it as one, and load that.`);
  let [taken, older, unclear] = [0, 0, 0];
  for (const file of files) {
    for (const row of parseCsv(await file.text())) {
      if (!onPage.has(row.meme_key)) continue;
      const [at, label] = [Date.parse(row.decided_at), readLabel(row.label ?? "?")];
      if (!at || label === undefined) unclear += 1;
      else if (at < decisions.get(row.meme_key)?.at) older += 1;
      else {
        keep(row.meme_key, { label: label || UNDECIDED, at, filed: label });
        taken += 1;
      }
    }
  }
  refresh();
  moveTo(shown.find(isOpen) ?? current);
  if (!(taken || older || unclear)) return say("No decision on these memes is in that file.");
  say(
    `Loaded ${counted(taken, "decision")}.` +
      (older ? ` Older than those here, and left out: ${older}.` : "") +
      (unclear ? ` With an unknown label or time, and left out: ${unclear}.` : ""),
  );
}

// ---- Filtering and display

let shown = items;
let current;
let showsAll = false;

const isOpen = (item) => item.memes.some((meme) => labelOf(meme) === UNDECIDED);
const STATES = [UNDECIDED, ...classes, SKIPPED]; // In the order of each copy's menu.

function nameOf(label) {
  if (label === UNDECIDED) return "Undecided";
  return label === SKIPPED ? "Skipped" : label[0].toUpperCase() + label.slice(1);
}

function readFilters() {
  const words = folded(byId("search").value).trim();
  const [lowest, highest] = [byId("lowest").valueAsNumber, byId("highest").valueAsNumber];
  const [kind, index] = byId("label").value.split(" ");
  const hasLabel = {
    all: () => true,
    undecided: (meme) => labelOf(meme) === UNDECIDED,
    skipped: (meme) => labelOf(meme) === SKIPPED,
    unsaved: (meme) => isUnsaved(decisions.get(meme.key)),
    decided: (meme) => labelOf(meme) === classes[index],
    predicted: (meme) => meme.predicted === classes[index],
  }[kind];
  const hasWords = (meme) => (meme.words ??= folded(`${meme.row.text} ${meme.row.id}`)).includes(words);
  // An empty field is NaN, so both comparisons are false and it filters nothing.
  return (meme) =>
    !(meme.score < lowest || meme.score > highest) && hasLabel(meme) && (!words || hasWords(meme));
}

function paint(item) {
  const labels = item.memes.map(labelOf);
  const isPending = item.memes.some((meme) => isUnsaved(decisions.get(meme.key)));
  const look = JSON.stringify([labels, isPending]);
  if (look === item.look) return;
  item.look = look;
  const [first] = labels;
  const isMixed = labels.some((label) => label !== first);
  const name = isMixed ? [...new Set(labels)].map(nameOf).join(", ") : nameOf(first);
  const state = first ? classes.indexOf(first) : name.toLowerCase();
  item.node.dataset.state = isMixed ? "mixed" : state;
  item.node.querySelector(".decision").textContent = name + (isPending ? " · unsaved" : "");
  const copies = labels.length > 1 ? `, ${labels.length} copies` : "";
  item.node.ariaLabel = `Meme ${item.index + 1} of ${items.length}${copies}: ${name}`;
  item.node.querySelectorAll("select").forEach((menu, at) => (menu.selectedIndex = STATES.indexOf(labels[at])));
}

function countUnsaved() {
  return memes.filter((meme) => isUnsaved(decisions.get(meme.key))).length;
}

function paintProgress() {
  const count = (label) => memes.filter((meme) => labelOf(meme) === label).length;
  const done = memes.length - count(UNDECIDED);
  const each = [...classes, SKIPPED].filter(count).map((label) => `${count(label)} ${label || "skipped"}`);
  byId("progress").value = done;
  byId("counts").textContent = `${done} of ${memes.length} decided${done ? `: ${each.join(", ")}` : ""}`;
  const unsaved = countUnsaved();
  const atRest = done > count(SKIPPED) ? "All labels are saved" : "Nothing to save yet";
  byId("unsaved").textContent = unsaved ? `${counted(unsaved, "decision")} not saved to a file yet` : atRest;
  byId("status").classList.toggle("pending", unsaved > 0);
  byId("undo").ariaDisabled = !undoable.length;
  const others = unsavedElsewhere().length;
  byId("elsewhere").hidden = !others;
  byId("elsewhere").firstChild.textContent =
    `Another page left ${counted(others, "decision")} on other memes in this browser, and in no file.`;
}

function refresh() {
  const passes = readFilters();
  shown = items.filter((item) => {
    paint(item);
    // Copies stay together, so that a key never labels one that is out of sight.
    const isShown = item.memes.some(passes);
    if (item.node.hidden === isShown) item.node.hidden = !isShown;
    return isShown;
  });
  const filled = new Set(shown.map((item) => item.node.parentNode));
  for (const batch of batches) if (batch.hidden === filled.has(batch)) batch.hidden = !batch.hidden;
  paintProgress();
  const count = shown.reduce((sum, item) => sum + item.memes.length, 0);
  const matches = count ? `Showing ${count} of ${memes.length}` : "No meme passes these filters";
  if (byId("matches").textContent !== matches) byId("matches").textContent = matches;
  if (current?.node.hidden) select(shown.find((item) => item.index > current.index) ?? shown.at(-1));
  else if (!current) select(shown[0]);
}

const switchesOf = (item) => [...(item?.node.querySelectorAll(".picture input") ?? [])];

function paintSwitches() {
  byId("show").ariaPressed = switchesOf(current).some((each) => each.checked);
  byId("show-all").ariaPressed = showsAll;
}

function togglePicture() {
  const isShown = switchesOf(current).some((each) => each.checked);
  for (const each of switchesOf(current)) each.checked = !isShown;
  paintSwitches();
  if (current) moveTo(current);
}

function toggleAllPictures() {
  showsAll = !showsAll;
  for (const each of document.querySelectorAll(".picture input")) each.checked = showsAll;
  paintSwitches();
}

function loadPictures(item) {
  for (const image of item.node.querySelectorAll("img:not([src])")) image.src = image.nextSibling.data;
}

// ---- Navigation

function select(item) {
  if (item === current) return;
  current?.node.removeAttribute("aria-current");
  current?.node.setAttribute("tabindex", -1);
  current = item;
  current?.node.setAttribute("aria-current", true);
  current?.node.setAttribute("tabindex", 0);
  paintSwitches();
}

let settling = 0; // The animation frames for which the current item is still kept in view.
let nextFrame;

function settle() {
  cancelAnimationFrame(nextFrame);
  current?.node.scrollIntoView();
  nextFrame = requestAnimationFrame(() => (settling -= 1) && settle());
}

function moveTo(item) {
  if (!item || item.node.hidden) return;
  select(item);
  loadPictures(item);
  // Batches that come into view may shift it for some frames, and that is not the reader's scrolling.
  settling = 3;
  settle();
  // Someone who presses the buttons by keyboard keeps the focus on them.
  if (!isPressingButton) item.node.focus({ preventScroll: true });
}

const step = (by) => moveTo(shown[shown.indexOf(current) + by]);

// A key must never label a meme that has been scrolled away, so the selection follows the view.
function followScroll() {
  if (!current || settling) return;
  const top = byId("status").getBoundingClientRect().bottom;
  const bottom = byId("actions").getBoundingClientRect().top;
  const box = current.node.getBoundingClientRect();
  const seen = Math.min(box.bottom, bottom) - Math.max(box.top, top);
  if (seen >= Math.min(box.height, bottom - top) / 2) return;
  const middle = (top + bottom) / 2;
  const itemAt = (y) => itemAround(document.elementFromPoint(innerWidth / 2, y));
  const isBelow = (item) => item.node.getBoundingClientRect().top > middle;
  // The middle may lie between two items, or beyond them all.
  const end = () => (isBelow(shown[0]) ? shown[0] : isBelow(shown.at(-1)) ? current : shown.at(-1));
  select(itemAt(middle) ?? itemAt(middle - 20) ?? end());
}

// ---- Events

let isPressingButton = false;
const actions = {
  ...Object.fromEntries(classes.map((name, index) => [`class-${index}`, () => decideAndMoveOn(name)])),
  skip: () => decideAndMoveOn(SKIPPED),
  undo,
  clear,
  previous: () => step(-1),
  next: () => step(1),
  show: togglePicture,
  "show-all": toggleAllPictures,
  save: () => download(memes.map((meme) => [meme.key, meme.row])),
  rescue: () => download(unsavedElsewhere().map(([key, { row }]) => [key, row])),
};
const shortcuts = new Map([["/", () => byId("search").focus()]]);
for (const [id, act] of Object.entries(actions)) {
  byId(id).addEventListener("click", (event) => {
    isPressingButton = event.detail === 0; // By Enter or Space. After a click, Space must not press it again.
    act();
    isPressingButton = false;
  });
  for (const key of byId(id).getAttribute("aria-keyshortcuts").toLowerCase().split(" ")) if (key) shortcuts.set(key, act);
}

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.isComposing || !event.key) return;
  // On a keyboard for another script, the key in the same place serves.
  const key = /^[ -~]+$/.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "");
  const name = `${event.ctrlKey ? "control+" : event.metaKey ? "meta+" : ""}${key.toLowerCase()}`;
  let act = shortcuts.get(name);
  if (event.target.matches("select, #filters input") && act !== actions.save) {
    const leaves = name === "escape" || (name === "enter" && event.target.matches("input"));
    act = leaves && (() => moveTo(current));
  } else if (name === " " && event.target.matches("body, .item")) {
    act = togglePicture;
  }
  if (!act) return;
  event.preventDefault();
  // A key that is held down moves on, and never labels a run of memes unseen.
  if (!event.repeat || act === actions.next || act === actions.previous) act();
});

byId("filters").addEventListener("input", () => {
  cancelAnimationFrame(nextFrame);
  settling = 0;
  select(undefined);
  refresh();
});
byId("load").addEventListener("change", async ({ target }) => {
  await load([...target.files]);
  target.value = "";
});
const main = document.querySelector("main");
main.addEventListener("focusin", ({ target }) => select(itemAround(target) ?? current));
main.addEventListener("change", ({ target }) => {
  if (!target.matches("select")) return paintSwitches();
  const item = itemAround(target);
  const place = [...item.node.querySelectorAll("select")].indexOf(target);
  decide(item, [item.memes[place]], STATES[target.selectedIndex]);
  refresh();
});
addEventListener("scroll", followScroll, { passive: true });
// After a long jump, the batch in view is laid out only some frames later.
const followSoon = () => requestAnimationFrame(() => setTimeout(followScroll));
for (const batch of batches) batch.addEventListener("contentvisibilityautostatechange", followSoon);
addEventListener("beforeunload", (event) => countUnsaved() && event.preventDefault());

let pendingRefresh;
addEventListener("storage", ({ key, newValue }) => {
  take(key, newValue);
  clearTimeout(pendingRefresh); // A save in another tab sends an event for each meme.
  pendingRefresh = setTimeout(refresh);
});

// Decoding thousands of pictures at once would take seconds, so each waits until it is near.
const nearby = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      if (itemOf.has(target)) loadPictures(itemOf.get(target));
      else for (const node of target.children) nearby.observe(node);
      nearby.unobserve(target);
    }
  },
  { rootMargin: "1500px" },
);
for (const batch of batches) nearby.observe(batch);

withStorage((storage) => {
  for (const name of Object.keys(storage)) take(name, storage.getItem(name));
  storage.setItem(PREFIX, ""); // Warns of unusable storage before any labelling.
  storage.removeItem(PREFIX);
});
history.scrollRestoration = "manual";
for (const each of document.querySelectorAll(".picture input")) each.checked = false; // Firefox restores them.
byId("actions").classList.toggle("two", classes.length === 2);
refresh();
if (items.find(isOpen) !== items[0]) moveTo(items.find(isOpen));
