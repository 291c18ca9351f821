// The lists of recordings, of stretches worth a look, and of classes.

const MOST_STRETCHES = 50;
// What to call a disagreement if its class is right on neither side of it, before it, after it, or both.
const MISSED_WORDS = ["missed", "ends early", "begins late", "is interrupted"];
const EXTRA_WORDS = ["predicted, but not there", "ends late", "begins early", "runs through a pause"];

/** Some classes' names, each after its colour. */
const named = (classes, labels) =>
  labels.flatMap((label, index) => [index ? ", " : "", swatch(classes[label].colour), classes[label].name]);

const matches = (name, search) => name.toLowerCase().includes(search.value.trim().toLowerCase());

/** Whether a disagreement or a doubt is about the class in focus. */
function concerns({ label, missed = [], extra = [] }, focus) {
  return focus === null || [label, ...missed, ...extra].includes(focus);
}

function describeStretch({ label, score, missed, extra, beside }, classes) {
  if (!missed) return [...named(classes, [label]), ` at ${percent(score)}`];
  const sides = beside[0] + 2 * beside[1];
  if (!extra.length) return [...named(classes, missed), faint(` ${MISSED_WORDS[sides]}`)];
  if (!missed.length) return [...named(classes, extra), faint(` ${EXTRA_WORDS[sides]}`)];
  return [...named(classes, missed), faint(" taken for "), ...named(classes, extra)];
}

function listItem(heading, detail, onclick) {
  const name = element("span", { className: "name" }, ...heading);
  const details = element("span", { className: "name faint" }, detail);
  return element("button", { onclick, title: `${name.textContent}\n${detail}` }, name, details);
}

function fillList(list, items, emptyText) {
  list.replaceChildren(items.length ? "" : element("p", { className: "faint" }, emptyText));
  for (const item of items) list.append(item);
  list.scrollTop = 0;
}

function listRecordings(recordings, onChoose) {
  const order = $("#order").value;
  const byName = new Intl.Collator(undefined, { numeric: true }).compare;
  const items = recordings
    .filter(({ name }) => matches(name, $("#find-recording")))
    .sort((a, b) => (order === "name" ? byName(a.name, b.name) : (b[order] ?? -1) - (a[order] ?? -1)))
    .map((listed) => {
      const parts = [clock(listed.seconds), counted(listed.events, "event")];
      if (listed.wrong !== null) parts.push(`${percent(listed.wrong)} wrong`);
      const item = listItem([listed.name], parts.join(" · "), () => onChoose(listed));
      item.dataset.number = listed.number;
      return item;
    });
  fillList($("#recordings"), items, "No recording has that in its name.");
}

/** List the weightiest stretches. Each names its recording if there is a choice of them. */
function listStretches(stretches, { classes, recordings }, emptyText, onChoose) {
  const items = stretches
    .sort((a, b) => b.weight - a.weight)
    .slice(0, MOST_STRETCHES)
    .map((stretch) => {
      const parts = [spanText(stretch)];
      if (stretch.stop > stretch.start) parts.push(duration(stretch.stop - stretch.start));
      if (recordings.length > 1 && "recording" in stretch) parts.push(recordings[stretch.recording].name);
      return listItem(describeStretch(stretch, classes), parts.join(" · "), ({ currentTarget }) => {
        markCurrent($("#stretches"), currentTarget);
        onChoose(stretch);
      });
    });
  fillList($("#stretches"), items, emptyText);
}

/** Offer the classes of one recording, and the one in focus even if the recording lacks it. */
function listLegend({ events }, classes, focus, onChoose) {
  const labels = new Set([...events.map(({ label }) => label), ...(focus === null ? [] : [focus])]);
  const items = [...labels].sort((a, b) => a - b).map((label) => {
    const properties = {
      className: "name",
      title: label === focus ? "Show all classes" : `Show only ${classes[label].name}`,
      ariaPressed: String(label === focus),
      onclick: () => onChoose(label),
    };
    return element("button", properties, ...named(classes, [label]));
  });
  fillList($("#legend"), items, "No events.");
}

const CLASS_COLUMNS = [
  { key: "name", title: "class" },
  { key: "actual", title: "true events", text: String, needsTruth: true },
  { key: "bouts", title: "predicted events", text: String },
  { key: "seconds", title: "predicted time", text: duration },
  { key: "precision", title: "precision", text: percent, needsTruth: true },
  { key: "recall", title: "recall", text: percent, needsTruth: true },
  { key: "alarms", title: "false alarms an hour", text: (rate) => rate.toFixed(1), needsTruth: true },
];
let classOrder = { key: null, sign: 1 };

function listClasses(classes, focus, onChoose) {
  const { key, sign } = classOrder;
  const cell = (tag, column, ...children) =>
    element(tag, { className: column.needsTruth ? "needs-truth" : "" }, ...children);
  const heads = CLASS_COLUMNS.map((column) => {
    const onclick = () => {
      classOrder = { key: column.key, sign: column.key === key ? -sign : 1 };
      listClasses(classes, focus, onChoose);
    };
    const head = cell("th", column, element("button", { onclick }, column.title));
    if (column.key === key) head.ariaSort = sign > 0 ? "ascending" : "descending";
    return head;
  });
  const compare = (a, b) => (key === "name" ? a.localeCompare(b) : (a ?? -1) - (b ?? -1));
  const rows = [...classes.keys()]
    .filter((label) => matches(classes[label].name, $("#find-class")))
    .sort((a, b) => sign * compare(classes[a][key], classes[b][key]))
    .map((label) => {
      const name = element("button", { className: "name", title: classes[label].name }, ...named(classes, [label]));
      const cells = CLASS_COLUMNS.slice(1).map((column) => {
        const value = classes[label][column.key];
        return cell("td", column, value == null ? "–" : column.text(value));
      });
      const properties = { onclick: () => onChoose(label), ariaCurrent: String(label === focus) };
      return element("tr", properties, element("td", {}, name), ...cells);
    });
  $("#classes thead").replaceChildren(element("tr", {}, ...heads));
  $("#classes tbody").replaceChildren(...rows);
}
