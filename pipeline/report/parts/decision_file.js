// Writing and reading decision files. docs/reference/formats.md has their format.

// The apostrophe keeps a spreadsheet from running the cell as a formula. `train` takes it off.
const asCell = (text = "") => `"${text.replace(/^(?=['\s]*[=+\-@])/, "'").replaceAll('"', '""')}"`;
const fromCell = (cell) =>
  cell.replace(/^"|"$/g, "").replaceAll('""', '"').replace(/^'(?=['\s]*[=+\-@])/, "");

// This moderator's decisions on the page, and all that no file is known to hold. So a download that
// was cancelled is made good by the next, from any page.
function decisionsToSave() {
  const rows = rowsOnPage();
  const isDue = (each) => each.state !== FILED || (each.at && rows.has(each) && folded(each.moderator) === folded(me));
  const due = allDecisions().filter((each) => belongsInFile(each) && isDue(each));
  return due.map((each) => ({ ...each, row: each.row ?? rows.get(each) })).filter(({ row }) => row);
}

// Starts the download, and returns the file's name. No two names are alike, so none replaces another.
function download(due) {
  const columns = data.columns.filter((name) => name !== "post" || due.some(({ row }) => row.post));
  const lines = due.map(({ moderator, key, label, at, row }, index) => {
    // A label that was taken back is written as empty, which overrules the older file.
    const cells = { ...row, label: label ?? "", decided_at: new Date(at).toISOString(), meme_key: key };
    Object.assign(cells, { moderator, question: question.name, rules: index ? "" : question.rules });
    return columns.map((name) => asCell(cells[name])).join(",");
  });
  // Excel reads UTF-8 only after a byte order mark.
  const text = `\ufeff${[columns.join(","), ...lines].join("\r\n")}\r\n`;
  const who = folded(me).replace(/[^\p{L}\p{M}\p{N}]+/gu, "-").slice(0, 30);
  const when = new Date().toISOString().replace(/[-:]|\..*/g, "").replace("T", "-");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = `${question.stem}-${who}-${when}.csv`;
  link.click();
  for (const each of due) if (each.state === NEW) keep({ ...each, state: DOWNLOADED });
  return link.download;
}

function parseCsv(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cell = new RegExp(`("[^"]*(?:""[^"]*)*"|[^${separator}\r\n]*)(${separator}|\r\n?|\n|$)`, "g");
  const rows = [[]];
  for (const [, value, end] of text.matchAll(cell)) {
    rows.at(-1).push(fromCell(value).trim());
    if (end !== separator) rows.push([]);
  }
  const header = rows[0].map(folded);
  return rows.slice(1).map((row) => Object.fromEntries(header.map((name, at) => [name, row[at] ?? ""])));
}

// For a file that names no question, as `answers` in decision_files.py has it.
function questionOfLabels(labels) {
  if (labels.every((label) => ["", "0", "1", "hateful", "not hateful"].includes(label))) return "hate";
  const isOther = question.isPolicy || (question.name === "hate" && labels.some((label) => /^(yes|no)$/.test(label)));
  return isOther ? "an unnamed question" : question.name;
}

async function readFile(file) {
  if (!/\.[ct]sv$/i.test(file.name)) throw new Error(`${file.name} is not a CSV file. Save it as one, and load that.`);
  const rows = parseCsv(await file.text()).filter((row) => row["meme key"]);
  if (rows.some((row) => row.moderator?.includes("\ufffd"))) throw new Error(`Save ${file.name} as UTF-8, and load that.`);
  const usual = rows.find((row) => row.question)?.question ?? questionOfLabels(rows.map((row) => folded(row.label ?? "")));
  const other = rows.map((row) => row.question || usual).find((name) => folded(name) !== folded(question.name));
  if (other) throw new Error(`${file.name} answers “${other}”, and this page asks “${question.name}”.`);
  return rows.map((row) => ({
    moderator: row.moderator ?? UNNAMED,
    key: row["meme key"].toLowerCase(),
    label: readLabel(row.label ?? "?"),
    at: Date.parse(row["decided at"]),
    state: FILED,
    text: keyedText({ ...row, text_source: row["text source"] }),
  }));
}

// Adds the files' decisions as their moderators' votes. Returns the counts of what became of them.
async function load(files) {
  const read = (await Promise.all(files.map(readFile))).flat();
  const near = read.filter((each) => keysOnPage.has(pictureOf(each.key)) || latest(each));
  const clear = near.filter((each) => each.at && each.label !== undefined).sort((a, b) => a.at - b.at);
  const taken = clear.filter((each) => !(latest(each)?.at > each.at));
  if (taken.length) apply({ name: `the loading of ${files.map((file) => file.name).join(", ")}` }, taken);
  const rows = rowsOnPage();
  const shown = taken.filter((each) => rows.has(latest(each)));
  return { taken: shown.length, older: clear.length - taken.length, unclear: near.length - clear.length };
}
