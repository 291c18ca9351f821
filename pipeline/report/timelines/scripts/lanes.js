// The lanes of one recording: which times they show, and what the pointer does on them.

const SHORTEST_VIEW_SECONDS = 1;
// A pointer that moves less than this has clicked, and it hits a point from this far away.
const SLACK_PIXELS = 4;

class Lanes {
  view = { start: 0, stop: 1 };
  #time = 0;
  #isStale = false;

  constructor(onSeek) {
    for (const canvas of document.querySelectorAll("#lanes > canvas")) this.#listenOn(canvas, onSeek);
    const overview = $("#overview");
    overview.onpointerdown = (pointer) => {
      overview.setPointerCapture(pointer.pointerId);
      overview.onpointermove(pointer);
    };
    overview.onpointermove = ({ pointerId, offsetX }) => {
      if (!overview.hasPointerCapture(pointerId)) return;
      const time = (offsetX / overview.clientWidth) * this.recording.end;
      this.setView(time - this.#seconds / 2, this.#seconds);
      onSeek(time);
    };
    new ResizeObserver(() => this.recording && this.#paintAll()).observe(overview);
  }

  /** Show a recording. `focus` is the index of the only class to show, or null for all. */
  show(recording, classes, focus) {
    Object.assign(this, { recording, classes, focus });
    this.truth = this.#inFocus(recording.truth ?? []);
    this.predicted = this.#inFocus(recording.predicted);
    this.events = this.#inFocus(recording.events);
    this.disagreements = recording.disagreements.filter((stretch) => concerns(stretch, focus));
    this.rows = classRows([this.truth, this.predicted]);
    const rowCount = Math.max(0, ...this.rows.values()) + 1;
    for (const lane of [$("#truth"), $("#prediction")]) lane.style.height = `${clamp(17 * rowCount, 36, 136)}px`;
    $("#lanes").classList.toggle("unannotated", !recording.truth);
    this.#paintAll();
  }

  setView(start, seconds) {
    const { end } = this.recording;
    seconds = Math.min(Math.max(seconds, SHORTEST_VIEW_SECONDS), end);
    start = clamp(start, 0, end - seconds);
    this.view = { start, stop: start + seconds };
    // A wheel or a drag may ask many times between two frames of the screen.
    if (!this.#isStale) requestAnimationFrame(() => this.#paint());
    this.#isStale = true;
  }

  /** Zoom in by a factor. The time `about` stays where it is on the screen. */
  zoom(factor, about = this.isVisible(this.#time) ? this.#time : this.view.start + this.#seconds / 2) {
    factor = Math.min(factor, this.#seconds / SHORTEST_VIEW_SECONDS);
    this.setView(about - (about - this.view.start) / factor, this.#seconds / factor);
  }

  /** Show a span in the middle, with at least `margin` seconds on each side. */
  zoomTo({ start, stop }, margin) {
    margin = Math.max(margin, stop - start);
    this.setView(start - margin, stop - start + 2 * margin);
  }

  zoomToEventAt(time, events = this.events) {
    const [event] = spansAt(events, time, this.#reach);
    if (event) this.zoomTo(event, 1);
  }

  isVisible(time) {
    return this.view.start <= time && time <= this.view.stop;
  }

  reveal(time) {
    if (!this.isVisible(time)) this.setView(time - this.#seconds / 10, this.#seconds);
  }

  /** Move the cursor, and say beside each lane what it holds there. */
  setTime(time) {
    this.#time = time;
    $("#cursor").hidden = !this.isVisible(time);
    $("#cursor").style.translate = `${((time - this.view.start) / this.#seconds) * this.width}px`;
    const name = ({ label }) => this.classes[label].name;
    const names = (events) => spansAt(events, time, 0.05).map(name).join(", ");
    const [likeliest] = this.#inFocus(this.recording.likeliest(time));
    $("#true-now").textContent = names(this.truth);
    $("#predicted-now").textContent = names(this.predicted);
    $("#likeliest-now").textContent = likeliest ? `${percent(likeliest.score)} ${name(likeliest)}` : "";
  }

  get #seconds() {
    return this.view.stop - this.view.start;
  }

  get #reach() {
    return (SLACK_PIXELS / this.width) * this.#seconds;
  }

  #inFocus(items) {
    return items.filter(({ label }) => this.focus === null || label === this.focus);
  }

  #listenOn(canvas, onSeek) {
    const secondsIn = (pixels) => (pixels / this.width) * this.#seconds;
    const timeAt = ({ clientX }) => this.view.start + secondsIn(clientX - canvas.getBoundingClientRect().left);
    let press = null;
    canvas.onpointerdown = (pointer) => {
      if (pointer.button) return;
      canvas.setPointerCapture(pointer.pointerId);
      press = { x: pointer.clientX, start: this.view.start, isDrag: false };
    };
    canvas.onpointermove = (pointer) => {
      if (!press) return showTip(pointer, this.#describe(canvas.id, timeAt(pointer)));
      press.isDrag ||= Math.abs(pointer.clientX - press.x) > SLACK_PIXELS;
      if (!press.isDrag) return;
      hideTip();
      this.setView(press.start - secondsIn(pointer.clientX - press.x), this.#seconds);
    };
    canvas.onpointerup = (pointer) => press && !press.isDrag && onSeek(timeAt(pointer));
    canvas.onlostpointercapture = () => (press = null);
    canvas.onpointerleave = hideTip;
    canvas.ondblclick = (pointer) =>
      this.zoomToEventAt(timeAt(pointer), canvas.id === "prediction" ? this.predicted : this.events);
    canvas.onwheel = (wheel) => {
      const isSideways = wheel.shiftKey || Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY);
      // With nothing left to zoom out to, the wheel scrolls the page.
      if (!isSideways && !wheel.ctrlKey && wheel.deltaY > 0 && this.#seconds >= this.recording.end) return;
      wheel.preventDefault();
      hideTip();
      if (isSideways) this.setView(this.view.start + secondsIn(wheel.deltaX || wheel.deltaY), this.#seconds);
      else this.zoom(2 ** (-wheel.deltaY / (wheel.ctrlKey ? 60 : 200)), timeAt(wheel));
    };
  }

  /** The lines of the tip for a time in a lane. */
  #describe(lane, time) {
    const { recording, classes } = this;
    const at = (spans) => spansAt(spans, time, this.#reach).slice(0, 8);
    const why = (spans) => at(spans).map((span) => span.why);
    const scored = (item) => [...named(classes, [item.label]), item.score == null ? "" : ` ${percent(item.score)}`];
    const timed = (event) => [...scored(event), `, ${spanText(event)}`];
    const lines = {
      axis: () => [],
      truth: () => [...at(this.truth).map(timed), ...why(recording.unannotated)],
      differences: () => at(this.disagreements).map((stretch) => describeStretch(stretch, classes)),
      prediction: () => [...at(this.predicted).map(timed), ...why(recording.unseen)],
      confidence: () => this.#inFocus(recording.likeliest(time)).slice(0, 4).map(scored),
    };
    return [clock(Math.max(0, time), 1), ...lines[lane]()];
  }

  #paintAll() {
    const pen = penFor($("#overview"), { start: 0, stop: this.recording.end });
    const lanes = this.recording.truth ? [this.truth, this.predicted] : [this.predicted];
    const height = pen.height / lanes.length;
    lanes.forEach((events, row) =>
      pen.each(events, ({ label }, left, width) => {
        pen.context.fillStyle = this.classes[label].colour;
        pen.context.fillRect(left, row * height, width, height);
      }),
    );
    this.width = pen.width;
    this.#paint();
  }

  #paint() {
    this.#isStale = false;
    const { recording, classes, view, rows } = this;
    const pen = (id) => penFor($(id), view);
    const [truth, prediction, confidence] = ["#truth", "#prediction", "#confidence"].map(pen);
    paintAxis(pen("#axis"));
    paintUnknown(truth, recording.unannotated);
    paintEvents(truth, this.truth, classes, rows);
    paintDifferences(pen("#differences"), this.disagreements);
    paintUnknown(prediction, recording.unseen);
    paintEvents(prediction, this.predicted, classes, rows);
    paintConfidence(confidence, recording, this.#inFocus(recording.curves), classes);
    $("#window").style.left = `${(100 * view.start) / recording.end}%`;
    $("#window").style.width = `${(100 * this.#seconds) / recording.end}%`;
    $("#axis").ariaLabel = `from ${spanText(view)}`;
    this.setTime(this.#time);
  }
}
