"""Stored features as a PyTorch data set, for a training loop of the user's own."""

from collections.abc import Sequence

from torch import Tensor
from torch.utils.data import Dataset

from heads.feed import read_input
from heads.labelled_clips import load_labelled_clips
from heads.recipe import Recipe
from stores.errors import SettingsError, require_within
from stores.files import PathName
from stores.location import Where
from stores.manifest import SPLITS, Manifest

Example = tuple[Tensor, Tensor | dict[str, Tensor]]


class FeatureDataset(Dataset[Example]):
    """Pairs of features and target, with the same splits and class indices as `train` uses.

    The features are float32, as segments x height x width x channels. The target is a class
    index, or a multi-hot vector for multi-label data. For verbs and nouns it is a dict with the
    indices of "verb", "noun" and "action". A clip without a label has the index -1.

    Args:
        source: A manifest, or a folder with a sub-folder of videos for each class.
        store: The store that holds the clips' features.
        split: "train", "val" or "test". None takes every clip.
        with_stores: Further stores of the same clips, whose channels are joined on.
        segments: Resample each clip to this many. By default clips are as stored, or 64 segments
            long if they vary in length.
        split_seed: The seed of the splits that the manifest leaves open.
        skip_missing: Leave out the clips that the store lacks, instead of refusing.

    Attributes:
        entries: Each example's row of the manifest.
        classes: The class names for each output, such as `classes["label"]`.
    """

    def __init__(
        self,
        source: PathName | Manifest,
        store: Where,
        split: str | None = None,
        *,
        with_stores: Sequence[Where] = (),
        segments: int | None = None,
        split_seed: int = 0,
        skip_missing: bool = False,
    ) -> None:
        if split not in (None, *SPLITS):
            raise SettingsError(f"no split is named '{split}'; choose from: {', '.join(SPLITS)}")
        require_within("segments", segments, 1, 1_000_000)
        clips = load_labelled_clips(source, [store, *with_stores], split_seed, skip_missing)
        self.entries = clips.usable.split(split) if split else clips.usable.entries
        self.classes = clips.task.classes
        self._features, self._length = clips.features, segments or clips.input_shape(Recipe())[0]
        self._targets = clips.task.targets(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Example:
        clip = read_input(self._features, self.entries[index].clip.id, self._length, Tensor.float)
        targets = {output: values[index] for output, values in self._targets.items()}
        return clip.features, targets if len(targets) > 1 else targets.popitem()[1]
