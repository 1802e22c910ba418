// Decisions in the browser's storage. Each has an entry of its own, so that two tabs never overwrite
// each other's.

const PREFIX = "memefuse-2:";
const [MODERATOR, ANONYMOUS] = ["memefuse-moderator", "memefuse-anonymous"];
const entryName = ({ moderator, key }) => PREFIX + JSON.stringify([question.name, folded(moderator), key]);
let isStorageSound = true;

// If a page opens its storage before Chromium has registered the page, it gets an empty one, and all
// that it writes is lost without an error. Reading the cookies waits until the page is registered.
try {
  document.cookie;
} catch {
  isStorageSound = false; // A sandboxed frame has neither.
}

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
  const { row, text = keyedText(row) } = decision;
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
  const stamp = (decision) => `${entryName(decision)} ${decision.at}`;
  const filed = new Set(data.filed.map(([moderator, key, at]) => stamp({ moderator, key, at })));
  for (const [name, entry] of storedEntries().filter((each) => isOfThisQuestion(...each))) {
    // What the files hold need not fill the storage.
    const isInFile = filed.has(stamp(entry)) || latest(entry)?.at > entry.at;
    if (isInFile) withStorage((storage) => storage.removeItem(name));
    else remember(entry);
  }
  if (data.firstPrefix) withStorage(migrate);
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
