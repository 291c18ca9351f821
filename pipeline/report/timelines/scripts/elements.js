// Making the page's elements, and putting numbers into words.
// Users' names only ever enter the page as text nodes and attribute values, never as markup.

const $ = (selector) => document.querySelector(selector);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const faint = (text) => element("span", { className: "faint" }, text);

function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = colour;
  return made;
}

/** Mark one item of a list as chosen, and scroll the list, but not the page, to show it. */
function markCurrent(list, item) {
  list.querySelector("[aria-current=true]")?.removeAttribute("aria-current");
  if (!item) return;
  item.ariaCurrent = "true";
  const lowest = item.offsetTop + item.offsetHeight - list.clientHeight;
  list.scrollTop = clamp(list.scrollTop, lowest, item.offsetTop);
}

function showTip(pointer, lines) {
  const tip = $("#tip");
  tip.replaceChildren(...lines.map((line) => element("div", {}, ...[line].flat())));
  tip.hidden = false;
  tip.style.left = `${clamp(pointer.clientX + 14, 0, innerWidth - tip.offsetWidth - 4)}px`;
  tip.style.top = `${Math.max(0, pointer.clientY - tip.offsetHeight - 14)}px`;
}

function hideTip() {
  $("#tip").hidden = true;
}

/** A time as a player shows it, such as 1:02:03.5. */
function clock(seconds, decimals = 0) {
  const [whole, fraction] = seconds.toFixed(decimals).split(".");
  const pad = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  const minutes = whole < 3600 ? Math.floor(whole / 60) : `${Math.floor(whole / 3600)}:${pad(whole / 60)}`;
  return `${minutes}:${pad(whole)}${fraction ? `.${fraction}` : ""}`;
}

function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const spanText = ({ start, stop }) =>
  stop > start ? `${clock(start, 1)} to ${clock(stop, 1)}` : `at ${clock(start, 1)}`;
