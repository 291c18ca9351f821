// What is on show, and what each control and key changes.

// All suit dark text. The first five follow Okabe and Ito, whose colours suit colour-blind readers.
const COLOURS = [
  "#56b4e9", "#e69f00", "#3fbf95", "#d98cb8", "#e6d836", "#9d97ea", "#f0705a", "#a5c95c", "#b8926a",
  "#9aa7b4", "#8fe3e0", "#ffc9a0", "#f7bfe6", "#b9d3ff", "#d777ee", "#a8eda0", "#a3a233", "#5fa3a8",
];
// Further classes go round the colour wheel in steps of this many degrees.
const GOLDEN_ANGLE = 137.508;
// The seconds that are shown on each side of a stretch from the list, at least.
const CONTEXT_SECONDS = 5;

const sources = JSON.parse($("#sources").textContent);
const lanes = new Lanes(seek);
const player = new Player(showTime);
// The run or prediction, its recording, the only class to show if any, and the kind of stretch.
const shown = { source: null, recording: null, focus: null, tab: "disagreements" };
let latestWanted;

function colourOf(label) {
  return COLOURS[label] ?? `oklch(${[0.7, 0.86, 0.78][label % 3]} 0.115 ${label * GOLDEN_ANGLE})`;
}

/** Show a run or prediction. If it has the recording `name`, that stays open at `time`. */
async function showSource(number, name, time) {
  const focusName = shown.source?.classes[shown.focus]?.name;
  const source = (shown.source = sources[number]);
  const focus = source.classes.findIndex((found) => found.name === focusName);
  shown.focus = focus < 0 ? null : focus;
  shown.recording = null;
  source.classes.forEach((found, label) => (found.colour = colourOf(label)));
  if (!source.hasScores) shown.tab = "disagreements";
  if (!source.overall) shown.tab = "doubts";
  document.body.classList.toggle("without-scores", !source.hasScores);
  document.body.classList.toggle("without-truth", !source.overall);
  document.body.classList.toggle("without-videos", !source.recordings.some(({ video }) => video.url));
  document.body.classList.toggle("one-recording", source.recordings.length === 1);
  $("#source").value = number;
  $("#about").textContent = $("#about").title = source.about;
  $("#notes").replaceChildren(...source.notes.map((note) => element("p", { className: "note" }, note)));
  $("#metrics").replaceChildren(
    ...source.metrics.map(([title, share]) =>
      element("div", {}, element("dt", {}, title), element("dd", {}, (100 * share).toFixed(1))),
    ),
  );
  showRecordings();
  const same = source.recordings.find((listed) => listed.name === name);
  const first = source.recordings.find(({ number }) => number == $("#recordings button")?.dataset.number);
  if (!(await open(same ?? first ?? source.recordings[0], Boolean(same && lanes.recording)))) return;
  if (same) seek(time);
  showFocus();
}

/** Show a recording. The result is false if another was asked for while this one was unpacked. */
async function open(listed, keepView = false) {
  latestWanted = listed;
  if (listed === shown.recording?.listed) return true;
  const recording = await Recording.unpack(listed);
  if (latestWanted !== listed) return false;
  shown.recording = recording;
  $("#name").textContent = $("#name").title = listed.name;
  markRecording();
  showLanes();
  const { start, stop } = keepView ? lanes.view : { start: recording.edges[0], stop: recording.edges.at(-1) };
  lanes.setView(start, stop - start);
  player.open(listed.video);
  seek(start);
  if ($("#scope").value === "one") showStretches();
  return true;
}

function showRecordings() {
  listRecordings(shown.source.recordings, open);
  markRecording();
}

function markRecording() {
  markCurrent($("#recordings"), $(`#recordings [data-number="${shown.recording?.listed.number}"]`));
}

function showLanes() {
  lanes.show(shown.recording, shown.source.classes, shown.focus);
  listLegend(shown.recording, shown.source.classes, shown.focus, toggleFocus);
}

function showStretches() {
  const { source, recording, focus, tab } = shown;
  for (const button of document.querySelectorAll(".tab")) button.ariaPressed = button.id === `tab-${tab}`;
  const stretches = ($("#scope").value === "one" ? recording : source)[tab];
  const emptyText = tab === "doubts" ? "No stretch is in doubt." : "No disagreement with the truth.";
  listStretches(stretches.filter((stretch) => concerns(stretch, focus)), source, emptyText, async (stretch) => {
    if (!(await open(source.recordings[stretch.recording] ?? recording.listed))) return;
    lanes.zoomTo(stretch, CONTEXT_SECONDS);
    seek(stretch.start);
  });
}

function showClasses() {
  listClasses(shown.source.classes, shown.focus, toggleFocus);
}

function showFocus() {
  const { source, focus } = shown;
  showStretches();
  showClasses();
  if (source.overall) plotTradeoff(source.classes[focus] ?? source.overall);
}

function toggleFocus(label) {
  shown.focus = label === shown.focus ? null : label;
  showLanes();
  showFocus();
}

function seek(time) {
  player.seek(clamp(time, 0, lanes.recording.end));
  lanes.reveal(player.time);
}

let addressTimer;

function showTime(former) {
  const { time } = player;
  // The lanes follow playback, unless the user has moved them away from the cursor.
  if (lanes.isVisible(former)) lanes.reveal(time);
  lanes.setTime(time);
  $("#clock").textContent = `${clock(time, 2)} / ${clock(lanes.recording.end)}`;
  // The address names the moment, so that a reload or a bookmark returns to it.
  const place = { source: $("#source").value, recording: lanes.recording.listed.name, time: time.toFixed(3) };
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", `#${new URLSearchParams(place)}`), 300);
}

function stepEvent(direction) {
  // During playback, the event that has only just begun does not count as the previous one.
  const slack = direction < 0 && !$("video").paused ? 0.5 : 2 * NUDGE_SECONDS;
  const starts = lanes.events.map(({ start }) => start).filter((start) => direction * (start - player.time) > slack);
  if (starts.length) seek(starts.at(direction > 0 ? 0 : -1));
}

function stepFrame(direction) {
  player.pause();
  seek(player.time + direction * shown.recording.listed.video.frameSeconds);
}

function stepList(list, direction) {
  const items = [...list.querySelectorAll("button")];
  const current = items.findIndex((item) => item.ariaCurrent === "true");
  const item = items[current < 0 ? 0 : current + direction];
  if (!item) return;
  markCurrent(list, item);
  item.click();
}

const KEYS = {
  " ": () => player.toggle(),
  ArrowLeft: ({ shiftKey }) => (shiftKey ? seek(player.time - 1) : stepEvent(-1)),
  ArrowRight: ({ shiftKey }) => (shiftKey ? seek(player.time + 1) : stepEvent(1)),
  ",": () => stepFrame(-1),
  ".": () => stepFrame(1),
  p: () => stepList($("#stretches"), -1),
  n: () => stepList($("#stretches"), 1),
  "[": () => stepList($("#recordings"), -1),
  "]": () => stepList($("#recordings"), 1),
  "+": () => lanes.zoom(2),
  "=": () => lanes.zoom(2),
  "-": () => lanes.zoom(1 / 2),
  0: () => lanes.setView(0, Infinity),
  z: () => lanes.zoomToEventAt(player.time),
  m: () => player.toggleSound(),
  "?": () => $("#keys").togglePopover(),
  Escape: () => ($("#keys:popover-open") ? $("#keys").hidePopover() : toggleFocus(null)),
};

document.onkeydown = (press) => {
  // Some keyboards need Alt for a bracket, but Alt with an arrow belongs to the browser.
  const isBrowsers = (press.ctrlKey || press.metaKey || press.altKey) && !"[]".includes(press.key);
  if (isBrowsers || press.metaKey || press.target.matches("input") || !KEYS[press.key] || !shown.recording) return;
  press.preventDefault();
  KEYS[press.key](press);
};
$("#previous").onclick = () => stepEvent(-1);
$("#next").onclick = () => stepEvent(1);
$("#zoom-in").onclick = KEYS["+"];
$("#zoom-out").onclick = KEYS["-"];
$("#zoom-all").onclick = KEYS[0];
$("#scope").onchange = showStretches;
$("#order").onchange = $("#find-recording").oninput = showRecordings;
$("#find-class").oninput = showClasses;
for (const tab of ["disagreements", "doubts"]) {
  $(`#tab-${tab}`).onclick = () => {
    shown.tab = tab;
    showStretches();
  };
}
$("#source").append(...sources.map(({ name }, value) => element("option", { value }, name)));
$("#source").disabled = sources.length === 1;
$("#source").onchange = ({ target }) => showSource(target.value, lanes.recording.listed.name, player.time);

async function showAddress(url) {
  const place = new URLSearchParams(new URL(url).hash.slice(1));
  const number = Number(place.get("source"));
  await showSource(number in sources ? number : 0, place.get("recording"), Number(place.get("time")) || 0);
}

onhashchange = ({ newURL }) => showAddress(newURL);
await showAddress(location);
document.body.classList.add("ready");
