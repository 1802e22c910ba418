// The page's display, cursor and keys.

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const say = (words) => (byId("said").textContent = words);

// An item is one meme, or several copies of one.
const items = [...document.querySelectorAll(".item")].map((node, index) => ({
  node,
  index,
  memes: data.groups[index],
}));
const itemOf = new Map(items.map((item) => [item.node, item]));
const itemAround = (node) => itemOf.get(node?.closest?.(".item"));
const batches = document.querySelectorAll(".batch");
const FIELDS = "#moderator, #filters input";
const openedAt = Date.now();

let shown = items;
let current; // The item that a key labels. There is none once no open one is left.
let place = -1; // The index of the last current item, from which Next and Previous go on.
let showsAll = false;

// ---- Actions

const QUICKEST = 350; // Milliseconds. The same answer again within them is a double tap.
const LEAST_IN_VIEW = 120; // Pixels of a meme, for a key to label it.
let lastAnswer = {};

function decide(item, chosen, label) {
  const name = chosen[0].row.id + (chosen.length > 1 ? ` (${chosen.length} copies)` : "");
  apply({ name, item }, chosen.map((meme) => myDecision(meme, label)));
  say(`${label === CLEARED ? "Cleared" : wordsFor(label)}: ${name}`);
  refresh();
}

// Takes back this moderator's decisions, and those that this browser saved before it knew moderators.
function clear() {
  if (!mayDecide()) return;
  const mine = current.memes.filter((meme) => ownLabel(meme) !== CLEARED).map((meme) => myDecision(meme, CLEARED));
  const unsigned = current.memes.flatMap((meme) =>
    decisionsOn(meme)
      .filter(({ moderator, state, label }) => moderator === UNNAMED && state !== FILED && label)
      .map((each) => newDecision({ ...each, row: meme.row }, CLEARED)),
  );
  if (!mine.length && !unsigned.length) return say("You have no decision on this meme.");
  const name = current.memes[0].row.id;
  apply({ name, item: current }, [...mine, ...unsigned]);
  say(`Cleared: ${name}`);
  refresh();
}

function mayDecide() {
  if (!current) say("No meme is chosen. Choose one with Next, Previous or a click.");
  else if (isInView(current)) return true;
  else {
    moveTo(current);
    say("Nothing changed, since this meme was out of view.");
  }
  return false;
}

function decideAndMoveOn(label, { timeStamp }) {
  if (label === lastAnswer.label && timeStamp - lastAnswer.timeStamp < QUICKEST && current === lastAnswer.next) {
    return say("That was a double tap, so this meme got no label.");
  }
  if (mayDecide()) {
    const { index } = current;
    // Among copies that are partly decided, a key answers for the rest. Skip takes no label back.
    const asked = isOpen(current) ? current.memes.filter(needsAnswer) : current.memes;
    const chosen = asked.filter((meme) => label !== SKIPPED || !ownLabel(meme));
    if (chosen.length) decide(current, chosen, label);
    else say("Your label stays");
    const open = shown.filter((item) => isOpen(item) && item.index !== index);
    moveTo(open.find((item) => item.index > index) ?? open[0]);
    if (!current) byId("said").append(". No open meme is left here.");
  }
  lastAnswer = { label, timeStamp, next: current };
}

function undo() {
  if (!steps.length) return say("Nothing to undo.");
  const { name, item, edits = [], undo } = steps.pop();
  edits.reverse().forEach(revert);
  undo?.();
  becomeModerator(me); // What comes back may be from before they gave their name.
  refresh();
  if (item?.node.hidden) {
    for (const field of byId("filters").elements) field.value = field.options ? "all" : "";
    refresh();
  }
  moveTo(item ?? current ?? shown.find(isOpen));
  lastAnswer = {};
  say(`Undone: ${name}`);
}

function rename(name) {
  becomeModerator(name.trim());
  refresh();
  if (!current || !isOpen(current)) select(shown.find(isOpen));
}

function save() {
  if (document.activeElement === byId("moderator")) rename(byId("moderator").value);
  if (!decisionsToSave().length) return say("You have no label yet, so there is nothing to save.");
  if (me === anonymous && !allDecisions().some((each) => each.moderator === me && mayBeInFile(each))) {
    rename(prompt("Your name, so that your labels count as one person's:") ?? "");
  }
  const due = decisionsToSave();
  const name = download(due);
  refresh();
  say(`Started the download of ${name}, with ${counted(due.filter(({ label }) => label).length, "label")}.`);
}

async function loadFiles(files) {
  try {
    const { taken, older, unclear } = await load(files);
    refresh();
    moveTo(shown.find(isOpen));
    say(
      (taken || older || unclear ? `Loaded ${counted(taken, "decision")}.` : "No decision on these memes is in that file.") +
        (older ? ` Older than the same moderator's here, and left out: ${older}.` : "") +
        (unclear ? ` With an unknown label or time, and left out: ${unclear}.` : ""),
    );
  } catch (error) {
    say(`Nothing was loaded. ${error.message}`);
  }
}

// ---- Filtering and display

const OWN_STATES = [CLEARED, ...choices.map(({ label }) => label), SKIPPED]; // As in each copy's menu.
const wordsFor = (label) => choices.find((choice) => choice.label === label)?.words ?? "Skipped";
const ownLabel = (meme) => meme.verdict.mine?.label ?? CLEARED;
const isDecided = (meme) => Boolean(meme.verdict.label) || ownLabel(meme) === SKIPPED;

// Whether the cursor stops at a meme by itself. Some filters ask for a further opinion.
function needsAnswer(meme) {
  const filter = byId("label").value;
  if (filter === "disputed") return meme.verdict.isDisputed && !(meme.verdict.mine?.at >= openedAt);
  return ownLabel(meme) === CLEARED && (filter === "others" || !meme.verdict.label);
}

const isOpen = (item) => item.memes.some(needsAnswer);

function stateOf(meme) {
  const { label, isTied } = meme.verdict;
  return label ? wordsFor(label) : isTied ? "Tied" : isDecided(meme) ? "Skipped" : "Undecided";
}

function readFilters() {
  const words = folded(byId("search").value).split(" ");
  const [lowest, highest] = [byId("lowest")?.valueAsNumber, byId("highest")?.valueAsNumber];
  const [kind, index] = byId("label").value.split(" ");
  const hasLabel = {
    all: () => true,
    undecided: (meme) => !isDecided(meme),
    others: (meme) => ownLabel(meme) === CLEARED,
    disputed: (meme) => meme.verdict.isDisputed,
    skipped: (meme) => ownLabel(meme) === SKIPPED,
    unsaved: isPending,
    decided: (meme) => meme.verdict.label === choices[index].label,
    unread: (meme) => meme.isUnread,
    predicted: (meme) => meme.predicted === choices[index].name,
  }[kind];
  const wordsOf = ({ row, legible = "" }) => folded(`${row.text} ${legible} ${row.post ?? ""} ${row.id}`);
  const hasWords = (meme) => words.every((word) => (meme.words ??= wordsOf(meme)).includes(word));
  // An empty field is NaN, so both comparisons are false. An unread meme may be worse than its score.
  const hasScore = (meme) => !((meme.score < lowest && !meme.isUnread) || meme.score > highest);
  return (meme) => hasScore(meme) && hasLabel(meme) && (!words[0] || hasWords(meme));
}

const isPending = (meme) => Boolean(meme.verdict.mine && isUnsaved(meme.verdict.mine));

// Empty where the meme's state says it all.
function describeVotes({ key, verdict: { votes, mine } }) {
  const wasOtherText = votes.some((vote) => vote.key !== key);
  if (votes.every((vote) => vote === mine) && !wasOtherText) return "";
  const each = votes.map((vote) => `${vote === mine ? "You" : vote.moderator || "Unnamed"}: ${wordsFor(vote.label)}`);
  return each.join(" · ") + (wasOtherText ? " (decided with another source of text)" : "");
}

function paint(item) {
  const [states, votes, own] = [stateOf, describeVotes, ownLabel].map((each) => item.memes.map(each));
  const hasPending = item.memes.some(isPending);
  const look = JSON.stringify([states, votes, own, hasPending]);
  if (look === item.look) return;
  item.look = look;
  const names = [...new Set(states)];
  const choice = choices.findIndex(({ label }) => label === item.memes[0].verdict.label);
  item.node.dataset.state = names.length > 1 ? "mixed" : choice < 0 ? names[0].toLowerCase() : choice;
  item.node.querySelector(".decision").textContent = names.join(", ") + (hasPending ? " · unsaved" : "");
  item.node.ariaLabel = `${item.node.querySelector(".place span").textContent}: ${names.join(", ")}`;
  item.node.querySelectorAll(".votes").forEach((line, at) => (line.textContent = votes[at]));
  item.node.querySelectorAll("select").forEach((menu, at) => (menu.selectedIndex = OWN_STATES.indexOf(own[at])));
}

function countAtRisk() {
  const own = allDecisions().filter(belongsInFile);
  return [NEW, DOWNLOADED].map((state) => own.filter((each) => each.state === state).length);
}

function paintProgress() {
  const done = memes.filter(isDecided);
  const names = [...choices.map(({ words }) => words), "Skipped"];
  const each = names.map((name) => [done.filter((meme) => stateOf(meme) === name).length, name.toLowerCase()]);
  const parts = each.filter(([count]) => count).map((pair) => pair.join(" "));
  const disputed = memes.filter((meme) => meme.verdict.isDisputed).length;
  byId("progress").value = done.length;
  byId("counts").textContent =
    `${done.length} of ${memes.length} decided${parts.length ? `: ${parts.join(", ")}` : ""}` +
    (disputed ? ` · ${disputed} disputed` : "");
  const [unsaved, downloaded] = countAtRisk();
  const atRest = downloaded ? "Download started. Check that the file arrived" : "Nothing to save";
  byId("unsaved").textContent = unsaved ? `${counted(unsaved, "decision")} not saved to a file yet` : atRest;
  byId("status").classList.toggle("pending", unsaved > 0);
  byId("trouble").hidden = isStorageSound;
  byId("undo").ariaDisabled = !steps.length;
  if (document.activeElement !== byId("moderator")) byId("moderator").value = me === anonymous ? "" : me;
}

function refresh() {
  for (const meme of memes) meme.verdict = verdictOn(meme);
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
  const some = count ? `Showing ${count} of ${memes.length}` : "No meme passes these filters";
  const matches = count < memes.length ? some : "";
  if (byId("matches").textContent !== matches) byId("matches").textContent = matches;
  if (current?.node.hidden) select(undefined);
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

function showAllPictures(areShown) {
  showsAll = areShown;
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
  place = item?.index ?? place;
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
  select(item);
  if (!item) return;
  loadPictures(item);
  // Batches that come into view may shift it for some frames, and that is not the reader's scrolling.
  settling = 3;
  settle();
  // Someone who presses the buttons by keyboard keeps the focus on them.
  if (!isPressingButton) item.node.focus({ preventScroll: true });
}

function step(by) {
  const ahead = by > 0 ? shown : [...shown].reverse();
  // With no current item, Previous goes back to the last one, and either key goes round the end.
  const isNext = (item) => by * (item.index - place) > 0 || (by < 0 && !current && item.index === place);
  moveTo(ahead.find(isNext) ?? current ?? ahead[0]);
  lastAnswer = {};
}

const freeSpace = () => [byId("status").getBoundingClientRect().bottom, byId("actions").getBoundingClientRect().top];

function heightInView(item) {
  const [top, bottom] = freeSpace();
  const box = item.node.getBoundingClientRect();
  return Math.min(box.bottom, bottom) - Math.max(box.top, top);
}

const isInView = (item) => heightInView(item) >= Math.min(item.node.offsetHeight / 2, LEAST_IN_VIEW);

// A key must never label a meme that has been scrolled away, so the cursor follows the view. It goes
// to a decided meme only by a click, Next or Previous.
function followScroll() {
  if (settling || document.activeElement.matches(FIELDS)) return;
  const [top, bottom] = freeSpace();
  if (current && heightInView(current) >= Math.min(current.node.offsetHeight, bottom - top) / 2) return;
  const middle = (top + bottom) / 2;
  const itemAt = (y) => itemAround(document.elementFromPoint(innerWidth / 2, y));
  const item = itemAt(middle) ?? itemAt(middle - 20); // The middle may lie between two items.
  if (!item || item === current) return;
  select(isOpen(item) ? item : undefined);
  place = item.index;
}

// ---- Events

let isPressingButton = false;
const answer = (label) => (event) => decideAndMoveOn(label, event);
const actions = {
  ...Object.fromEntries(choices.map(({ label }, index) => [`class-${index}`, answer(label)])),
  skip: answer(SKIPPED),
  undo,
  clear,
  previous: () => step(-1),
  next: () => step(1),
  show: togglePicture,
  "show-all": () => showAllPictures(!showsAll),
  save,
  release() {
    const count = release();
    refresh();
    say(`Cleared ${counted(count, "decision")} from this browser's storage.`);
  },
};
const shortcuts = new Map([["/", () => byId("search").focus()]]);
for (const [id, act] of Object.entries(actions)) {
  byId(id).addEventListener("click", (event) => {
    isPressingButton = event.detail === 0; // By Enter or Space. After a click, Space must not press it again.
    act(event);
    isPressingButton = false;
  });
  for (const key of byId(id).getAttribute("aria-keyshortcuts").toLowerCase().split(" ")) if (key) shortcuts.set(key, act);
}

function leaveField() {
  document.activeElement.blur();
  moveTo(current ?? shown.find(isOpen));
}

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.isComposing || !event.key) return;
  // On a keyboard for another script, the key in the same place serves.
  const key = /^[ -~]+$/.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "");
  const name = `${event.ctrlKey ? "control+" : event.metaKey ? "meta+" : ""}${key.toLowerCase()}`;
  let act = shortcuts.get(name);
  const isTyping = event.target.matches(FIELDS);
  // A menu keeps its arrows. A letter is a shortcut there too, and must not choose from the menu.
  const isChoosing = event.target.matches("select") && /^(arrow|escape)/.test(name);
  if ((isTyping || isChoosing) && act !== save) {
    act = (name === "escape" || name === "enter") && leaveField;
  } else if (name === " " && event.target.matches("body, .item")) {
    act = togglePicture;
  }
  if (!act) return;
  event.preventDefault();
  // A key that is held down moves on, and never labels a run of memes unseen.
  if (!event.repeat || act === actions.next || act === actions.previous) act(event);
});

byId("filters").addEventListener("input", () => {
  cancelAnimationFrame(nextFrame);
  settling = 0;
  refresh();
  select(shown.find(isOpen));
  place = current?.index ?? -1;
});
byId("moderator").addEventListener("change", ({ target }) => rename(target.value));
byId("load").addEventListener("change", async ({ target }) => {
  await loadFiles([...target.files]);
  target.value = "";
});
const main = document.querySelector("main");
for (const kind of ["focusin", "click"]) main.addEventListener(kind, ({ target }) => select(itemAround(target) ?? current));
main.addEventListener("change", ({ target }) => {
  if (!target.matches("select")) return paintSwitches();
  const item = itemAround(target);
  const meme = item.memes[[...item.node.querySelectorAll("select")].indexOf(target)];
  decide(item, [meme], OWN_STATES[target.selectedIndex]);
});
addEventListener("scroll", followScroll, { passive: true });
// After a long jump, the batch in view is laid out only some frames later.
const followSoon = () => requestAnimationFrame(() => setTimeout(followScroll));
for (const batch of batches) batch.addEventListener("contentvisibilityautostatechange", followSoon);
addEventListener("beforeunload", (event) => {
  const [unsaved, downloaded] = countAtRisk();
  if (unsaved || (downloaded && !isStorageSound)) event.preventDefault();
});
addEventListener("pagehide", () => showAllPictures(false)); // Back may bring the page back as it was.

let pendingRefresh;
addEventListener("storage", (event) => {
  takeFromOtherTab(event);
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

restore();
becomeModerator(me); // Also warns of unusable storage before any labelling.
const names = new Set(allDecisions().map(({ moderator }) => moderator));
byId("moderators").append(...[...names].filter(Boolean).map((name) => new Option(name)));
history.scrollRestoration = "manual";
byId("actions").classList.toggle("two", choices.length === 2);
refresh();
const first = shown.find(isOpen);
(first === items[0] ? select : moveTo)(first);
// A tall header gives way a little. On a phone it would have to go altogether, unread.
if (first && !isInView(first) && matchMedia("(min-width: 46rem)").matches) {
  scrollBy(0, LEAST_IN_VIEW + 1 - heightInView(first));
}
