"""Whether I3D describes long videos better with 64 bursts of 8 frames, or with 16 of 32.

The videos are joined from the training clips of JHMDB's first split. Each has about eight steps,
and a step is up to four clips of one action. Logistic regression learns to name a burst's action,
in four folds that keep each source video together.
"""

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedGroupKFold

from benchmarks.backbones import JHMDB, linear_model
from benchmarks.common import I3D_WEIGHTS, WORK, command_for, longact
from pipeline.demo.encoding import write_video
from stores.manifest import read_manifest
from stores.store import FeatureStore
from tests.support.videos import pictures_in

FOLDER = WORK / "sampling"
FOLDS, VIDEOS_PER_FOLD, CLIPS_PER_STEP, FPS = 4, 5, 4, 30


def join_videos():
    """By each video's id, its fold and the action in each of its frames."""
    entries = np.array(read_manifest(JHMDB / "split1.csv").split("train"))
    labels = np.array([entry.labels[0] for entry in entries])
    folds = StratifiedGroupKFold(FOLDS).split(entries, labels, [e.group for e in entries])
    rng, videos = np.random.default_rng(0), {}
    for fold, (_, held) in enumerate(folds):
        steps = []
        for action in np.unique(labels):
            own = rng.permutation(held[labels[held] == action])
            steps += np.split(own, range(CLIPS_PER_STEP, len(own), CLIPS_PER_STEP))
        for number, order in enumerate(
            np.array_split(rng.permutation(len(steps)), VIDEOS_PER_FOLD)
        ):
            clips = np.concatenate([steps[step] for step in order])
            pictures = [pictures_in(entry.clip.video) for entry in entries[clips]]
            path = FOLDER / f"videos/{fold}-{number}.mp4"
            if not path.exists():
                write_video(path, (picture for clip in pictures for picture in clip), fps=FPS)
            videos[path.name] = fold, labels[clips].repeat(list(map(len, pictures)))
    return videos


def scores(store, videos):
    """For each video, its accuracy by burst and by frame. Then the mAP of what occurs in each."""
    features = {id_: store.features(id_).astype("f").mean(axis=(1, 2)) for id_ in videos}
    middles = {
        id_: np.rint(store.times(id_) * FPS).astype(int) + store.spec.burst_frames // 2
        for id_ in videos
    }
    accuracies, occurs, strongest = [], [], []
    for fold in range(FOLDS):
        seen = [id_ for id_ in videos if videos[id_][0] != fold]
        model = linear_model().fit(
            np.concatenate([features[id_] for id_ in seen]),
            np.concatenate([videos[id_][1][middles[id_]] for id_ in seen]),
        )
        for id_ in sorted(videos.keys() - seen):
            actions, chances = videos[id_][1], model.predict_proba(features[id_])
            # Each sampling is smoothed over the same time, which is a sixteenth of the video.
            smooth = chances.reshape(16, -1, chances.shape[1]).mean(axis=1)
            centres = middles[id_].reshape(16, -1).mean(axis=1)
            nearest = np.abs(np.arange(len(actions))[:, None] - centres).argmin(axis=1)
            by_burst = model.classes_[chances.argmax(axis=1)] == actions[middles[id_]]
            by_frame = model.classes_[smooth.argmax(axis=1)][nearest] == actions
            accuracies.append((by_burst.mean(), by_frame.mean()))
            occurs.append(np.isin(model.classes_, actions))
            strongest.append(smooth.max(axis=0))
    return np.array(accuracies), average_precision_score(occurs, strongest)


def long_videos():
    videos, by_frame = join_videos(), []
    seconds = np.mean([len(actions) for _, actions in videos.values()]) / FPS
    print(f"{len(videos)} videos of {seconds:.0f} s on average")
    for segments, burst in ((64, 8), (16, 32)):
        store = FOLDER / f"{segments}x{burst}.zarr"
        options = f"--segments={segments}", f"--burst={burst}", "--grid=1", "--pooling=mean"
        longact("extract", FOLDER / "videos", store, "--weights", I3D_WEIGHTS, *options)
        accuracies, mean_ap = scores(FeatureStore(store), videos)
        by_frame.append(accuracies[:, 1])
        right = "{:.1%} of bursts and {:.1%} of frames right".format(*accuracies.mean(axis=0))
        print(f"{segments} bursts of {burst}: {right}; mAP of actions {mean_ap:.1%}", flush=True)
    gains = 100 * (by_frame[1] - by_frame[0])
    error = gains.std(ddof=1) / len(gains) ** 0.5
    print(f"16 of 32 gain {gains.mean():.1f} points of frames (standard error {error:.1f})")


if __name__ == "__main__":
    command_for(long_videos)()
