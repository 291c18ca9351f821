// One recording's events and scores. Only the one on show is unpacked, which bounds the memory.

class Recording {
  /** `packing.py` describes the form. */
  static async unpack(listed) {
    const text = atob($(`#recording-${listed.number}`).textContent);
    const packed = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
    const end = bytes.indexOf(0);
    const fields = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
    return new Recording(listed, fields, bytes.subarray(end + 1));
  }

  constructor(listed, { stepMilliseconds, scored, ...fields }, percentages) {
    Object.assign(this, fields);
    this.listed = listed;
    let milliseconds = 0;
    this.edges = Float64Array.from(stepMilliseconds, (step) => (milliseconds += step) / 1000);
    const steps = this.edges.length - 1;
    this.curves = scored.map((label, row) => ({
      label,
      percentages: percentages.subarray(row * steps, (row + 1) * steps),
    }));
    this.events = [...(this.truth ?? []), ...this.predicted].sort((a, b) => a.start - b.start);
  }

  /** The step that holds a time. It is -1 before the first, and the number of steps after the last. */
  stepAt(time) {
    let [low, high] = [0, this.edges.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.edges[middle] <= time) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  }

  /** The classes that have some probability at a time, the likeliest first. */
  likeliest(time) {
    const step = this.stepAt(time);
    return this.curves
      .map(({ label, percentages }) => ({ label, score: percentages[step] / 100 }))
      .filter(({ score }) => score > 0)
      .sort((a, b) => b.score - a.score);
  }
}

/** The spans that hold a time. A point, or a very short span, may be `reach` seconds away. */
function spansAt(spans, time, reach) {
  return spans.filter(({ start, stop }) =>
    stop - start < reach ? Math.abs(time - start) <= reach : start <= time && time < stop,
  );
}
