// The video and the current time. Without a video, the time can still be set.

// A browser rounds the time that it seeks to, and would sometimes show the frame before.
const NUDGE_SECONDS = 0.001;

class Player {
  time = 0;
  #video = $("video");
  #animation;

  /** `onTime` is called with the former time whenever the time changes. */
  constructor(onTime) {
    this.onTime = onTime;
    const video = this.#video;
    video.onplay = video.onpause = video.onemptied = video.onseeked = () => this.#follow();
    video.onerror = () =>
      this.#explain(
        "The video has moved, or this browser cannot play it. " +
          "With --videos copy, longact report puts a small copy beside the page.",
      );
    video.onclick = $("#play").onclick = () => this.toggle();
    video.ondblclick = () => (document.fullscreenElement ? document.exitFullscreen() : video.requestFullscreen());
    $("#speed").onchange = ({ target }) => (video.playbackRate = video.defaultPlaybackRate = target.value);
  }

  open({ url, problem }) {
    this.#explain(problem);
    if (url && url === this.#video.getAttribute("src") && !this.#video.error) return;
    if (url) this.#video.src = url;
    else this.#video.removeAttribute("src");
    this.#video.load();
  }

  seek(time) {
    this.#video.currentTime = time + NUDGE_SECONDS;
    this.#moveTo(time);
  }

  toggle() {
    if (!this.#video.paused) this.pause();
    // The promise fails if another video is opened first, or after an error that is shown anyway.
    else if (!this.#video.hidden) this.#video.play().catch(() => {});
  }

  pause() {
    this.#video.pause();
  }

  toggleSound() {
    this.#video.muted = !this.#video.muted;
  }

  #follow() {
    const video = this.#video;
    cancelAnimationFrame(this.#animation);
    $("#play").textContent = video.paused ? "Play" : "Pause";
    const hasMoved = Math.abs(video.currentTime - this.time) > 2 * NUDGE_SECONDS;
    // Events may lie a little past the last frame, where the video cannot follow the cursor.
    const isPastEnd = video.ended && this.time > video.currentTime;
    if (video.readyState && hasMoved && !isPastEnd) this.#moveTo(video.currentTime);
    if (!video.paused) this.#animation = requestAnimationFrame(() => this.#follow());
  }

  #moveTo(time) {
    const former = this.time;
    this.time = time;
    this.onTime(former);
  }

  #explain(problem) {
    $("#no-video").textContent = problem;
    $("#no-video").hidden = !problem;
    this.#video.hidden = $("#play").disabled = $("#speed").disabled = Boolean(problem);
  }
}
