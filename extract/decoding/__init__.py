"""From a video file to exactly the sampled frames. Runs in processes without torch."""
