"use strict";
// The decisions that the page knows, and each meme's votes.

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

// The text that a key stands for. One picture under two posts is two memes.
const keyedText = (row) => (row?.post ? `${row.text_source === "ocr" ? "" : row.text}\n${row.post}` : row?.text);
const letters = (text) => folded(text).replace(/[\s\p{P}]/gu, "");

// A picture may come bare on one page and with its text on another. That is one meme, unless the
// picture has come with several texts. `_by_meme` in decision_votes.py follows the same rule.
function decisionsOn(meme) {
  const picture = pictureOf(meme.key);
  if (keysOnPage.get(picture).size > 1) return [...onKey(meme.key).values()];
  const near = [...inner(decisions, picture).values()].flatMap((own) => [...own.values()]);
  const isTranscript = ({ key, row, text = keyedText(row) }) =>
    meme.aliases.includes(key) || (text && [keyedText(meme.row), meme.row.text].map(letters).includes(letters(text)));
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

const rowsOnPage = () => new Map(memes.flatMap((meme) => decisionsOn(meme).map((each) => [each, meme.row])));
