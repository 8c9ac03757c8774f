"""The config sections of semantic pooling: `detector`, `vlat`, `regions` and `mkl`."""

from dataclasses import dataclass, field

from o2p.config.fields import declare_setting
from o2p.config.sections import AT_LEAST_ONE, AT_MOST_ONE, NON_NEGATIVE, POSITIVE

_IF_DPM = "detector.type", ("dpm",)


@dataclass
class TrainingDetectorConfig:
    """Detection on training images, which the part models were trained on."""

    levels: int = declare_setting(
        2, "Pyramid levels per octave on training images.", AT_LEAST_ONE, ("<=", 20), used_if=_IF_DPM
    )
    turn: float = declare_setting(
        8.0, "The rotation of training images, in degrees.", NON_NEGATIVE, ("<=", 45), used_if=_IF_DPM
    )


@dataclass
class DetectorConfig:
    type: str = declare_setting(
        "auto",
        "The source of semantic regions. `auto` is `dpm`, or `none` for class directories without `detector.folder`.",
        choices=("auto", "none", "dpm", "boxes", "o2p"),
    )
    classes: list[str] | None = declare_setting(
        None,
        "The detector's classes that give regions. If null, the image classes if it has them all, or else all its own.",
        used_if=("detector.type", ("dpm", "boxes", "o2p")),
    )
    folder: str | None = declare_setting(
        None,
        "The directory of `<class>_final.mat` models or of box lists. If null, the models are downloaded.",
        is_path=True,
        used_if=("detector.type", ("dpm", "boxes")),
    )
    model: str | None = declare_setting(
        None,
        "The `model.h5` of a segmentation run, or `classic` or `deep`.",
        is_path=True,
        used_if=("detector.type", ("o2p",)),
    )
    levels: int = declare_setting(
        10, "Pyramid levels per octave on test images.", AT_LEAST_ONE, ("<=", 20), used_if=_IF_DPM
    )
    training: TrainingDetectorConfig = field(default_factory=TrainingDetectorConfig)
    url: str = declare_setting("", "The URL of the directory that holds the part models.", used_if=_IF_DPM)
    sha256: dict[str, str] = declare_setting({}, "The checksum of each class's part model.", used_if=_IF_DPM)


@dataclass
class VLATConfig:
    cells: list[int] = declare_setting(
        [3, 5, 8, 12], "The HOG cell sizes, in pixels; a descriptor has 4 x 4 cells.", AT_LEAST_ONE
    )
    step: int = declare_setting(3, "The sampling stride, in pixels.", AT_LEAST_ONE)
    words: int = declare_setting(64, "The codebook size.", AT_LEAST_ONE)
    directions: int = declare_setting(48, "The principal directions kept per word.", AT_LEAST_ONE, ("<=", 128))
    dims: int = declare_setting(8192, "The signature length; a multiple of `vlat.words`.", AT_LEAST_ONE)
    training_images: int = declare_setting(
        1000, "The maximum image count that trains the codebook and the compression.", AT_LEAST_ONE
    )


@dataclass
class SemanticRegionsConfig:
    boxes: int = declare_setting(1, "A class's region is the union of this many of its best boxes.", AT_LEAST_ONE)
    margin: float = declare_setting(0.0, "Each side of a box moves out by this fraction of its size.", NON_NEGATIVE)


@dataclass
class MKLConfig:
    C: list[float] = declare_setting([0.3, 1.0, 3.0], "The candidates for each method's C.", POSITIVE)
    validation: str = declare_setting(
        "val", "The split that lists the training images held out to choose C.", used_if=("data.type", ("voc",))
    )
    gap: float = declare_setting(0.01, "The relative duality gap at which SimpleMKL stops.", POSITIVE, AT_MOST_ONE)
    whitening: float = declare_setting(
        0.5, "Each dimension is divided by its standard deviation to this power.", NON_NEGATIVE, AT_MOST_ONE
    )
