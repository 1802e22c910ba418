// Who is deciding, and the changes that they make.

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
