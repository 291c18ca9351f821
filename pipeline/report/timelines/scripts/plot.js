// The plot of recall against false alarms, as the threshold moves.

const PLOT = { left: 48, right: 420, top: 10, bottom: 218 };

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS($("#plot").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Plot one class, or all together. */
function plotTradeoff({ name = "all classes", recall, alarms, curve }) {
  $("#plot-title").textContent = `False alarms against recall: ${name}`;
  const { left, right, top, bottom } = PLOT;
  const text = (x, y, anchor, words, more) => svgElement("text", { x, y, "text-anchor": anchor, ...more }, words);
  if (recall == null) return $("#plot").replaceChildren(text(220, 120, "middle", "There is no true event to find."));

  // The rates span orders of magnitude and include zero, so the axis is the logarithm of 1 + rate.
  const highest = Math.max(10, alarms, ...curve.map((point) => point.alarms));
  const rates = [0, 1];
  while (rates.at(-1) < highest) rates.push(rates.length % 2 ? (rates.at(-1) / 3) * 10 : rates.at(-1) * 3);
  const x = (rate) => left + ((right - left) * Math.log1p(rate)) / Math.log1p(rates.at(-1));
  const y = (share) => bottom - (bottom - top) * share;
  const dot = (point, kind, r, heading) => {
    const made = svgElement("circle", { cx: x(point.alarms), cy: y(point.recall), r, class: kind });
    const lines = [heading, `recall ${percent(point.recall)}`, `${point.alarms.toFixed(1)} false alarms an hour`];
    made.onpointermove = (pointer) => showTip(pointer, lines);
    made.onpointerleave = hideTip;
    return made;
  };
  $("#plot").replaceChildren(
    ...rates.flatMap((rate) => [
      svgElement("line", { x1: x(rate), x2: x(rate), y1: top, y2: bottom }),
      text(x(rate), bottom + 16, "middle", rate < 1000 ? rate : `${rate / 1000}k`),
    ]),
    ...[0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
      svgElement("line", { x1: left, x2: right, y1: y(share), y2: y(share) }),
      text(left - 5, y(share) + 4, "end", percent(share)),
    ]),
    text((left + right) / 2, bottom + 34, "middle", "false alarms an hour"),
    text(-(top + bottom) / 2, 11, "middle", "recall", { transform: "rotate(-90)" }),
    svgElement("polyline", { points: [{ recall, alarms }, ...curve].map((point) => [x(point.alarms), y(point.recall)]).join(" ") }),
    ...curve.map((point) => dot(point, "threshold", 3, `threshold ${point.threshold}`)),
    dot({ recall, alarms }, "shown", 7, "the prediction above"),
  );
}
