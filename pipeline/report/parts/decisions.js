"use strict";
// The decisions that the page knows, their votes, and their place in the browser's storage.

const data = JSON.parse(document.getElementById("data").textContent);
const { question, choices } = data;
const memes = data.groups.flat();
const folded = (text) => text.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, " ").trim();

// A decision is { moderator, key, label, at, state }, and is replaced but never changed. It has its
// meme's `row` until a file is known to hold it, so that a page which lacks the meme can save it,
// and from then on only its `text`. It `overrules` if a file may hold an older label of that moderator's.
const CLEARED = null;
const SKIPPED = "";
// A page cannot tell whether a download arrived. Only a file that it has read is proof.
const [NEW, DOWNLOADED, FILED] = ["new", "downloaded", "filed"];
const UNNAMED = ""; // The moderator of a file that names none.

const belongsInFile = (decision) => Boolean(decision.label || decision.overrules);
const isUnsaved = (decision) => decision.state === NEW && belongsInFile(decision);

// Reads a label as `train` does, since it may have been typed. Undefined if it names no class.
function readLabel(cell) {
  const name = folded(cell);
  const place = [/^(1|yes|true|hate(ful)?)$/, /^(0|no|false|no[tn] hate(ful)?)$/].findIndex((form) => form.test(name));
  if (choices.length === 2 && place >= 0) return choices[place].label;
  return name ? choices.find((choice) => folded(choice.label) === name)?.label : CLEARED;
}

// ---- Decisions by picture, by key and by moderator

const decisions = new Map();
const pictureOf = (key) => (key.startsWith("m-") ? key : key.split("-")[0]);
const hasText = (key) => !data.noText.some((end) => key.endsWith(end));
const inner = (map, name) => map.get(name) ?? map.set(name, new Map()).get(name);
const onKey = (key) => inner(inner(decisions, pictureOf(key)), key);
const latest = ({ moderator, key }) => onKey(key).get(folded(moderator));
const remember = (decision) => onKey(decision.key).set(folded(decision.moderator), decision);
const forget = ({ moderator, key }) => onKey(key).delete(folded(moderator));
const allDecisions = () =>
  [...decisions.values()].flatMap((keys) => [...keys.values()].flatMap((own) => [...own.values()]));

const keysOnPage = new Map();
for (const meme of memes) inner(keysOnPage, pictureOf(meme.key)).set(meme.key, meme);

const letters = (text) => folded(text).replace(/[\s\p{P}]/gu, "");

// A picture may come bare on one page and with its text on another. That is one meme, unless the
// picture has come with several texts. `_by_meme` in decision_votes.py follows the same rule.
function decisionsOn(meme) {
  const picture = pictureOf(meme.key);
  if (keysOnPage.get(picture).size > 1) return [...onKey(meme.key).values()];
  const near = [...inner(decisions, picture).values()].flatMap((own) => [...own.values()]);
  const isTranscript = ({ key, row, text = row?.text }) =>
    meme.aliases.includes(key) || (text && letters(text) === letters(meme.row.text));
  const isOwn = (each) => each.key === meme.key || (hasText(meme.key) && hasText(each.key) && isTranscript(each));
  const otherTexts = new Set(near.filter((each) => hasText(each.key) && !isOwn(each)).map(({ key }) => key));
  return otherTexts.size > (hasText(meme.key) ? 0 : 1) ? near.filter(isOwn) : near;
}

// Each moderator's latest decision is their vote, and the meme's label is the majority's.
function verdictOn(meme) {
  const inOrder = decisionsOn(meme).sort((a, b) => a.at - b.at);
  const each = new Map(inOrder.map((decision) => [folded(decision.moderator), decision]));
  const labelled = [...each.values()].filter(({ label }) => label);
  // An unnamed decision may be anyone's, so it is no vote beside a later one.
  const votes = labelled.filter(
    (vote) => vote.moderator !== UNNAMED || !labelled.some((other) => other !== vote && other.at >= vote.at),
  );
  const counts = choices.map(({ label }) => votes.filter((vote) => vote.label === label).length);
  const leading = choices.filter((_, at) => counts[at] && counts[at] === Math.max(...counts));
  return {
    votes,
    mine: each.get(folded(me)),
    label: leading.length === 1 ? leading[0].label : undefined,
    isTied: leading.length > 1,
    isDisputed: counts.filter(Boolean).length > 1,
  };
}

// ---- Storage. Each decision has an entry of its own, so that two tabs never overwrite each other's.

const PREFIX = "memefuse-2:";
const [MODERATOR, ANONYMOUS] = ["memefuse-moderator", "memefuse-anonymous"];
const entryName = ({ moderator, key }) => PREFIX + JSON.stringify([question.name, folded(moderator), key]);
let isStorageSound = true;

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    isStorageSound = false;
  }
}

function parseEntry(json) {
  try {
    const entry = JSON.parse(json);
    return new Date(entry.at).toISOString() && entry;
  } catch {
    return undefined; // It is damaged, or not ours.
  }
}

// The entries of all questions, as [name, decision].
const storedEntries = () =>
  (withStorage(Object.entries) ?? [])
    .filter(([name]) => name.startsWith(PREFIX))
    .map(([name, json]) => [name, parseEntry(json)])
    .filter(([, entry]) => entry);

function writeEntry(name, decision) {
  withStorage((storage) => {
    try {
      storage.setItem(name, JSON.stringify(decision));
    } catch {
      // Full, so make room once: no label is lost with these.
      for (const [other, entry] of isStorageSound ? storedEntries() : []) {
        if (entry.state === FILED || !belongsInFile(entry)) storage.removeItem(other);
      }
      isStorageSound = false;
      storage.setItem(name, JSON.stringify(decision));
    }
  });
}

function keep(decision) {
  const { row, text = row?.text } = decision;
  const needsRow = decision.state !== FILED && belongsInFile(decision);
  const kept = needsRow ? decision : { ...decision, row: undefined, text: hasText(decision.key) ? text : undefined };
  remember(kept);
  writeEntry(entryName(kept), kept);
}

function drop(decision) {
  forget(decision);
  withStorage((storage) => storage.removeItem(entryName(decision)));
}

const isOfThisQuestion = (name, entry) =>
  typeof entry?.moderator === "string" &&
  typeof entry.key === "string" &&
  name === entryName(entry) &&
  (!entry.label || choices.some(({ label }) => label === entry.label));

// Version 1 of the storage knew no moderators, and took a download for saved.
function migrate(storage) {
  for (const name of Object.keys(storage).filter((each) => each.startsWith(data.firstPrefix))) {
    const { label, at, filed, row } = parseEntry(storage.getItem(name)) ?? {};
    const moderator = filed === undefined ? me : UNNAMED; // As its file has it.
    const decision = { moderator, key: name.slice(data.firstPrefix.length), at, row };
    const read = label ? readLabel(label) : label;
    if (read === undefined || latest(decision)?.at > at) continue;
    const state = (label || "") === (filed || "") ? DOWNLOADED : NEW;
    const moved = { ...decision, label: read, state, overrules: filed !== undefined };
    // The old entry goes first, to make room, and comes back if the new one does not fit.
    const json = storage.getItem(name);
    storage.removeItem(name);
    keep(moved);
    if (!storage.getItem(entryName(moved))) storage.setItem(name, json);
  }
}

function restore() {
  for (const [moderator, key, cell, at] of data.earlier) {
    const decision = { moderator, key, label: readLabel(cell), at, state: FILED };
    if (decision.label !== undefined && !(latest(decision)?.at > at)) remember(decision);
  }
  const filed = new Set(data.filed);
  for (const [name, entry] of storedEntries().filter((each) => isOfThisQuestion(...each))) {
    // What the files hold need not fill the storage.
    const isInFile = filed.has(`${entry.key} ${entry.at}`) || latest(entry)?.at > entry.at;
    if (isInFile) withStorage((storage) => storage.removeItem(name));
    else remember(entry);
  }
  if (data.firstPrefix) withStorage(migrate);
}

// ---- The moderator

// Who decides until a name is given. This browser alone uses it.
const anonymous =
  withStorage((storage) => storage.getItem(ANONYMOUS)) ||
  `unnamed-${crypto.getRandomValues(new Uint16Array(1))[0].toString(16).padStart(4, "0")}`;
// A tab keeps its moderator over a reload, whoever has signed in another since.
let me = withStorage((storage) => sessionStorage.getItem(MODERATOR) || storage.getItem(MODERATOR)) || anonymous;

function becomeModerator(name) {
  me = folded(name) ? name : anonymous;
  withStorage((storage) => {
    storage.setItem(ANONYMOUS, anonymous);
    for (const each of me === anonymous ? [] : [storage, sessionStorage]) each.setItem(MODERATOR, me);
  });
  if (me !== anonymous) signDecisions();
}

const rowsOnPage = () => new Map(memes.flatMap((meme) => decisionsOn(meme).map((each) => [each, meme.row])));

// What someone decided before giving their name is theirs.
function signDecisions() {
  const rows = rowsOnPage();
  for (const decision of allDecisions().filter((each) => each.moderator === anonymous && each.label !== CLEARED)) {
    const row = decision.row ?? rows.get(decision);
    if (!row) continue; // A page that has the meme will sign it.
    const before = latest({ ...decision, moderator: me });
    const sign = (each) => each && { ...each, moderator: me, state: NEW, overrules: mayBeInFile(before), row };
    // If a file has it with no name, it must be taken back there, or it would be a second vote.
    if (mayBeInFile(decision)) keep(newDecision({ ...decision, row }, CLEARED));
    else drop(decision);
    if (before?.at > decision.at) continue;
    keep(sign(decision));
    for (const edit of steps.flatMap((step) => step.edits ?? [])) {
      if (edit.after.key !== decision.key || edit.after.moderator !== anonymous) continue;
      [edit.before, edit.after] = [sign(edit.before) ?? before, sign(edit.after)];
    }
  }
}

// ---- Changes, each of which can be undone

const steps = [];
const mayBeInFile = (decision) => Boolean(decision && (decision.overrules || (decision.state !== NEW && decision.label)));

function newDecision({ moderator, key, row }, label) {
  const before = latest({ moderator, key });
  const at = Math.max(Date.now(), (before?.at ?? 0) + 1); // Later, even if the clock went back.
  return { moderator, key, label, at, state: NEW, overrules: mayBeInFile(before), row };
}

function myDecision(meme, label) {
  // Under the key of an earlier transcript, so that `train` sees one meme.
  const known = decisionsOn(meme).find(({ key }) => hasText(key) && hasText(meme.key));
  const { mine } = verdictOn(meme);
  const decision = newDecision({ moderator: me, key: known?.key ?? meme.key, row: meme.row }, label);
  const at = Math.max(decision.at, (mine?.at ?? 0) + 1);
  // A label under another of the meme's keys stays there, and will be saved too.
  const isElsewhere = Boolean(mine?.label) && mine.key !== decision.key;
  return { ...decision, at, overrules: decision.overrules || mayBeInFile(mine) || isElsewhere };
}

function apply(step, changed) {
  const edits = changed.map((after) => {
    const before = latest(after);
    keep(after);
    return { before, after };
  });
  steps.push({ ...step, edits });
}

function revert({ before, after }) {
  const now = latest(after);
  if (now?.at === after.at && now.state === after.state) return before ? keep(before) : drop(after);
  // A file may hold the change by now, and only a later decision takes that back.
  if (after.state === NEW) keep(newDecision(after, before ? before.label : CLEARED));
}

// Frees the storage of all that was downloaded or loaded, on any question. Returns how many went.
function release() {
  const entries = storedEntries().filter(([, entry]) => !isUnsaved(entry));
  const own = entries.filter((each) => isOfThisQuestion(...each)).map(([, entry]) => entry);
  for (const [name] of entries) withStorage((storage) => storage.removeItem(name));
  for (const entry of own) if (entry.state === DOWNLOADED) remember({ ...entry, state: FILED });
  const undo = () => {
    for (const [name, entry] of entries) if (!withStorage((storage) => storage.getItem(name))) writeEntry(name, entry);
    for (const entry of own) if (latest(entry)?.at === entry.at) remember(entry);
  };
  if (entries.length) steps.push({ name: "the clearing of the storage", undo });
  isStorageSound = true;
  allDecisions().filter(isUnsaved).forEach(keep);
  return entries.length;
}

function takeFromOtherTab({ key: name, oldValue, newValue }) {
  const [before, after] = [oldValue, newValue].map(parseEntry);
  if (name === MODERATOR && newValue && me === anonymous) me = newValue;
  else if (isOfThisQuestion(name, after)) remember(after);
  // An entry that a file holds may have left the storage, but its decision stands.
  else if (isOfThisQuestion(name, before) && before.state === NEW && !newValue) forget(before);
}
