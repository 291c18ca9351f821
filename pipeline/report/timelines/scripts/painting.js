// Painting the lanes. Each function takes a pen, which maps the times on show to a canvas.

const INK = "#1c2128";
const FAINT = "#57606a";
const GRID = "#d8dee4";
const WRONG = "#c9372c";
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];
const TICK_PIXELS = 80;

/** Clear a canvas, and return a pen that draws on it in CSS pixels. */
function penFor(canvas, view) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  const scale = width / (view.stop - view.start);
  const x = (time) => (time - view.start) * scale;
  return {
    context, width, height, view, scale, x,
    /** Call `paint` with each visible span, its left edge and its width of at least a pixel. */
    each(spans, paint) {
      for (const span of spans) {
        if (span.stop < view.start || span.start > view.stop) continue;
        const left = Math.max(x(span.start), -1);
        paint(span, left, Math.max(Math.min(x(span.stop), width + 2) - left, 1));
      }
    },
  };
}

function paintAxis({ context, width, height, view, scale, x }) {
  const least = TICK_PIXELS / scale;
  const step = TICK_SECONDS.find((seconds) => seconds >= least) ?? 43200 * Math.ceil(least / 43200);
  context.fillStyle = FAINT;
  for (let tick = Math.floor(view.start / step); tick * step <= view.stop; tick++) {
    const left = Math.round(x(tick * step));
    context.fillRect(left, height - 14, 1, 14);
    const text = clock(tick * step, step < 1 ? 1 : 0);
    if (left + 4 + context.measureText(text).width <= width) context.fillText(text, left + 4, height - 7);
  }
}

/** Paint events as bars with their names, and points as pins. `rows` gives each class's row. */
function paintEvents(pen, events, classes, rows) {
  const { context } = pen;
  const height = pen.height / (Math.max(0, ...rows.values()) + 1);
  pen.each(events.filter(({ start, stop }) => stop > start), ({ label }, left, width) => {
    const top = rows.get(label) * height;
    context.fillStyle = classes[label].colour;
    context.fillRect(left, top, width > 4 ? width - 1 : width, height > 8 ? height - 1 : height);
    if (height >= 13) paintName(context, classes[label].name, left, top, width, height);
  });
  pen.each(events.filter(({ start, stop }) => stop === start), ({ label }, left) => {
    const top = rows.get(label) * height;
    context.fillStyle = classes[label].colour;
    context.strokeStyle = INK;
    const pin = new Path2D(`M${left} ${top + height} V${top + 9} l-5 -8 h10 l-5 8`);
    context.fill(pin);
    context.stroke(pin);
  });
}

/** Write as much of a name as fits in a bar. */
function paintName(context, name, left, top, width, height) {
  if (width < 32) return;
  const letters = [...name];
  const fitting = Math.floor((letters.length * (width - 9)) / context.measureText(name).width);
  const text = fitting < letters.length ? `${letters.slice(0, fitting - 1).join("")}…` : name;
  context.fillStyle = INK;
  if (fitting > 2 || text === name) context.fillText(text, left + 5, top + height / 2, width - 8);
}

function paintDifferences(pen, disagreements) {
  pen.context.fillStyle = WRONG;
  pen.each(disagreements, (_, left, width) => pen.context.fillRect(left, 3, width, pen.height - 6));
}

/** Hatch the stretches of which nothing is known, and say why. */
function paintUnknown(pen, spans) {
  const { context, height } = pen;
  pen.each(spans, ({ why }, left, width) => {
    context.save();
    context.beginPath();
    context.rect(left, 0, width, height);
    context.clip();
    context.fillStyle = "#e9edf1";
    context.fill();
    context.beginPath();
    for (let x = left - height; x < left + width; x += 7) {
      context.moveTo(x, height);
      context.lineTo(x + height, 0);
    }
    context.strokeStyle = "#c4cbd3";
    context.stroke();
    paintName(context, why, left, 0, width, height);
    context.restore();
  });
}

/** Paint each class's probability. A pixel shows its highest step, so that no brief peak is lost. */
function paintConfidence({ context, width, height, view, scale }, recording, curves, classes) {
  const steps = Array.from({ length: width + 1 }, (_, x) => recording.stepAt(view.start + x / scale));
  context.fillStyle = GRID;
  context.fillRect(0, Math.round(height / 2), width, 1);
  context.lineWidth = 1.5;
  context.lineJoin = "round";
  for (const { label, percentages } of curves) {
    // Zero lies just below the canvas, or the many classes at zero would pile up in one line.
    const path = new Path2D(`M-2 ${height + 2}`);
    let former = 0;
    const y = (percentage) => height + 1 - (percentage / 100) * (height - 1);
    for (let x = 0; x <= width; x++) {
      let peak = 0;
      for (let step = steps[x]; step <= steps[x + 1]; step++) {
        if (percentages[step] > peak) peak = percentages[step];
      }
      if (peak === former) continue;
      path.lineTo(x, y(former));
      path.lineTo(x + 1, y(peak));
      former = peak;
    }
    context.fillStyle = context.strokeStyle = classes[label].colour;
    context.globalAlpha = 0.25;
    context.fill(path);
    context.globalAlpha = 1;
    context.stroke(path);
  }
}

/** Give each class the first row in which it overlaps no other class, the same in both lanes. */
function classRows(lanes) {
  const rivals = new Map(lanes.flat().map(({ label }) => [label, new Set()]));
  for (const events of lanes) {
    let open = [];
    for (const event of events.filter(({ start, stop }) => stop > start)) {
      // Neighbouring annotations often share the frame at which they meet.
      open = open.filter(({ stop }) => stop > event.start + 0.05);
      for (const other of open) {
        rivals.get(event.label).add(other.label);
        rivals.get(other.label).add(event.label);
      }
      open.push(event);
    }
  }
  const rows = new Map();
  for (const [label, others] of rivals) {
    const taken = new Set([...others].map((other) => rows.get(other)));
    let row = 0;
    while (taken.has(row)) row++;
    rows.set(label, row);
  }
  return rows;
}
