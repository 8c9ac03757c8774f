"""The sections of a run's config, such as `data` and `train`. The defaults are the papers'."""

from dataclasses import dataclass

from o2p.config.fields import declare_setting

POSITIVE, NON_NEGATIVE, AT_LEAST_ONE, AT_LEAST_TWO, AT_MOST_ONE = (">", 0), (">=", 0), (">=", 1), (">=", 2), ("<=", 1)
DATASET_TYPES = ("voc", "custom", "class_directories")
PROPOSAL_TYPES = ("generated", "shipped", "files")


class _ReaderTypes(tuple[str, ...]):
    """Values of `data.type` that include every registered name."""

    def __contains__(self, name: object) -> bool:
        return name not in DATASET_TYPES or super().__contains__(name)


_IF_CUSTOM = "data.type", ("custom",)
_IF_INFERRED = "data.type", _ReaderTypes(("custom", "<registered name>"))
_IF_MASKS = "data.type", _ReaderTypes(("voc", "custom", "<registered name>"))
_IF_GENERATOR = "proposals.type", ("generated", "shipped")
_IF_BOXES = "boxes.use", ("masks", "filled")
_IF_PCA = "pca.enabled", (True,)
_IF_GREEDY = "inference.rule", ("greedy",)
_IF_PIXELS = "pixel.enabled", (True,)


@dataclass
class ArchiveConfig:
    url: str = "???"
    checksum: str = "???"  # such as md5:...
    nested: str | None = None  # an archive inside this one


@dataclass
class DatasetSourceConfig:
    """Where a dataset is, and where it is downloaded from."""

    root: str | None = declare_setting(
        None, "The dataset's directory. If null, the dataset is under `datadir` and is downloaded there.", is_path=True
    )
    folder: str | None = declare_setting(None, "The dataset's default directory, relative to `datadir`.")
    inner: str | None = declare_setting(None, "The dataset's directory inside its archives.")
    archives: list[ArchiveConfig] = declare_setting([], "The `url` and `checksum` of each archive to download.")


@dataclass
class DataConfig(DatasetSourceConfig):
    type: str = declare_setting("voc", "The reader: `voc`, `custom`, `class_directories` or a registered name.")
    name: str = declare_setting("custom data", "The dataset's name in tables.")
    train: str = declare_setting("train", "The name of the training split.", used_if=_IF_MASKS)
    test: str = declare_setting("test", "The name of the test split.", used_if=_IF_MASKS)
    limit: int | None = declare_setting(None, "The maximum image count per split.", AT_LEAST_ONE)
    classes: list[str] | None = declare_setting(
        None, "The class list, as the lines of `classes.txt`. If null, the dataset's own.", used_if=_IF_MASKS
    )
    class_file: str | None = declare_setting(
        None, "The file that holds the class list. If null, it is searched for.", is_path=True, used_if=_IF_CUSTOM
    )
    void: int | None = declare_setting(
        None, "A mask value that is neither trained on nor scored.", used_if=_IF_INFERRED
    )
    class_of_255: int | None = declare_setting(
        None, "The class of mask value 255, where it is not void.", NON_NEGATIVE, ("<=", 254), used_if=_IF_MASKS
    )
    images: str | None = declare_setting(
        None, "A directory or glob pattern of the images, relative to `data.root`.", used_if=_IF_CUSTOM
    )
    masks: str | None = declare_setting(
        None, "A directory or glob pattern of the masks, relative to `data.root`.", used_if=_IF_CUSTOM
    )
    bands: list[int] | None = declare_setting(
        None,
        "The 1 to 3 bands or pages of each image that are its channels, numbered from 1. By default the first three.",
        used_if=_IF_MASKS,
    )
    intensity_range: list[float] | None = declare_setting(
        None,
        "The values [low, high] that become black and white in images of more than 8 bits. By default it is measured "
        "on the training images.",
        used_if=_IF_MASKS,
    )
    annotations: str | None = declare_setting(
        None, "One COCO JSON file. If null, every COCO file that is found.", is_path=True, used_if=_IF_CUSTOM
    )
    holdout: float = declare_setting(
        0.2, "The fraction of images to test on if no split is given.", NON_NEGATIVE, ("<", 1), used_if=_IF_INFERRED
    )
    crowd: str = declare_setting(
        "void", "How COCO's crowd annotations are labelled.", choices=("void", "object"), used_if=_IF_CUSTOM
    )
    sbd: DatasetSourceConfig | None = declare_setting(
        None, "SBD, whose images join the training split.", used_if=("data.type", ("voc",))
    )


@dataclass
class ComputeConfig:
    type: str = declare_setting("local", "Where jobs run.", choices=("local", "dask"))
    address: str | None = declare_setting(
        None, "A running Dask scheduler. If null, the run starts its own cluster.", used_if=("compute.type", ("dask",))
    )
    workers: int | str = declare_setting(
        "auto", "The process count: at most one per core and per 1.3 GB of memory.", AT_LEAST_ONE, choices=("auto",)
    )
    memory: str = declare_setting(
        "auto",
        "A size such as `4GB`; `auto` is half of the available memory. Training rows that do not fit are mined in "
        "chunks, which changes the result slightly.",
    )
    descriptor_cache: str = declare_setting(
        "8GB",
        "The disk space for unprojected descriptors (10 MB per image). If they need more, only the test "
        "split's are stored, or none.",
    )


@dataclass
class ProposalsConfig:
    type: str = declare_setting(
        "generated",
        "The source: `generated` trains a generator, `shipped` uses the bundled one, `files` reads files, and a "
        "registered name calls an extension.",
    )
    count: int = declare_setting(150, "The proposal count per image.", AT_LEAST_ONE, ("<=", 2000))
    variety: str = declare_setting(
        "low", "High variety covers more small objects.", choices=("low", "high"), used_if=_IF_GENERATOR
    )
    guided: bool = declare_setting(False, "Whether the generator uses learned features.", used_if=_IF_GENERATOR)
    training_images: int = declare_setting(
        500,
        "The maximum image count that trains the generator.",
        AT_LEAST_TWO,
        used_if=("proposals.type", ("generated",)),
    )
    folder: str | None = declare_setting(
        None,
        "The directory with each image's proposals (MAT, NumPy, PNG masks or COCO RLE), or one COCO results file.",
        is_path=True,
        used_if=("proposals.type", ("files",)),
    )

    @property
    def is_guided(self) -> bool:
        """Whether a generator runs on learned features. A recipe sets `guided` whatever the source is."""
        return self.guided and self.type in ("generated", "shipped")


@dataclass
class BoxesConfig:
    use: str | None = declare_setting(
        None, "How images with only boxes are trained on. If null, they are not.", choices=("masks", "filled")
    )
    split: str = declare_setting("trainval", "The list of those images in `ImageSets/Main`.", used_if=_IF_BOXES)
    folder: str | None = declare_setting(
        None, "Instead of that list, a directory of images with VOC XML files.", is_path=True, used_if=_IF_BOXES
    )


@dataclass
class BaseFeaturesConfig:
    """The feature settings of an experiment that varies the pooling operator and the enrichment itself."""

    power: float = declare_setting(0.75, "The exponent of power normalisation.", POSITIVE, AT_MOST_ONE)
    sift: str = declare_setting("numba", "The SIFT backend; `vlfeat` needs cyvlfeat.", choices=("numba", "vlfeat"))


@dataclass
class PoolingFeaturesConfig(BaseFeaturesConfig):
    pooling: str = declare_setting("log2avg", "`1max`, `1avg`, `2max`, `2avg`, `log2avg` or a registered name.")


@dataclass
class EnrichedFeaturesConfig(PoolingFeaturesConfig):
    colour: bool = declare_setting(True, "Whether colour is appended to each local descriptor.")
    geometry: bool = declare_setting(True, "Whether position and scale are appended to each local descriptor.")


@dataclass
class FeaturesConfig(EnrichedFeaturesConfig):
    descriptors: list[str] = declare_setting(
        ["esift_f", "esift_g", "emsift_f", "elbp_f"],
        "Any of these four, the learned `patch_f` and `patch_mean`, and registered names.",
    )
    backbone: str = declare_setting(
        "facebook/dinov2-small",
        "The network of the learned features: this, `facebook/dinov2-base`, `facebook/dinov2-with-registers-small`, "
        "or a directory that holds the `model.safetensors` of one.",
    )
    precision: str = declare_setting(
        "int8", "The arithmetic of its linear layers on the CPU.", choices=("int8", "float32")
    )
    device: str = declare_setting("cpu", "Where it runs; `cuda` needs onnxruntime-gpu.", choices=("cpu", "cuda"))


DEFAULT_PCA_DIMS = 2500


@dataclass
class PCAConfig:
    enabled: bool = declare_setting(True, "Whether descriptors are projected before training.")
    centred: bool = declare_setting(False, "Whether the mean is subtracted first.", used_if=_IF_PCA)
    symmetric: bool = declare_setting(
        False, "Whether the basis spans only what a mask shares with its mirror image.", used_if=_IF_PCA
    )
    least_images: int = declare_setting(
        0, "With fewer training images that have masks, PCA is skipped.", NON_NEGATIVE, used_if=_IF_PCA
    )
    dims: dict[str, int] = declare_setting(
        {"esift_f": 2500, "esift_g": 2500, "emsift_f": 5000, "elbp_f": 2500, "patch_f": 2500, "patch_mean": 1152},
        f"The dimensions kept per descriptor, or its rank if that is lower; {DEFAULT_PCA_DIMS} for a registered one.",
        AT_LEAST_ONE,
        used_if=_IF_PCA,
    )


@dataclass
class TrainConfig:
    C: float = declare_setting(3.0, "The weight of the SVR's loss.", POSITIVE)
    epsilon: float = declare_setting(0.25, "The half-width of the SVR's insensitive tube.", NON_NEGATIVE, AT_MOST_ONE)
    tolerance: float = declare_setting(0.01, "The solver's stopping tolerance.", POSITIVE, AT_MOST_ONE)
    chunks: int = declare_setting(1, "The minimum chunk count of hard-negative mining.", AT_LEAST_ONE)
    warm_start: bool = declare_setting(True, "Whether each chunk starts from the previous dual variables.")


@dataclass
class PixelConfig:
    enabled: bool = declare_setting(
        False, "Whether a pixel classifier gives the labels.", used_if=("inference.rule", ("vote",))
    )
    sources: list[str] = declare_setting(
        ["filters", "second_order"],
        "The feature maps that it may use. Cross-validation omits `patches` and `fine_patches` if they gain nothing.",
        choices=("filters", "second_order", "patches", "fine_patches"),
        used_if=_IF_PIXELS,
    )
    regions: bool = declare_setting(
        True, "Whether the region stage is trained, so that its votes may be used.", used_if=_IF_PIXELS
    )
    side: int | str = declare_setting(
        "auto",
        "The long side to which images are reduced; `auto` follows the thinnest class.",
        (">=", 16),
        choices=("auto",),
        used_if=_IF_PIXELS,
    )
    scaling: str = declare_setting(
        "auto",
        "How an image of another size than the training images is read: `relative` as the same field of view, "
        "`absolute` as the same pixel size, or `auto` by its texture.",
        choices=("auto", "relative", "absolute"),
        used_if=_IF_PIXELS,
    )


@dataclass
class FoldsConfig:
    """The inference settings of an experiment that trains at most the linear probe."""

    folds: int = declare_setting(5, "The fold count for out-of-fold scores.", AT_LEAST_TWO)


@dataclass
class GreedyConfig(FoldsConfig):
    max_segments: int = declare_setting(3, "The maximum segment count per image.", AT_LEAST_ONE, used_if=_IF_GREEDY)
    step: float = declare_setting(
        0.02, "The threshold's increase per selected segment.", NON_NEGATIVE, used_if=_IF_GREEDY
    )


@dataclass
class InferenceConfig(GreedyConfig):
    rule: str = declare_setting("greedy", "The paper's greedy rule, or voting.", choices=("greedy", "vote"))
    dense: bool = declare_setting(False, "Whether the linear probe votes too; it needs `inference.rule=vote`.")
    segments_per_image: float | int | str = declare_setting(
        "auto",
        "The mean segment count that the threshold selects; `auto` is the training set's mean object count, at most "
        "0.9 x `max_segments`.",
        NON_NEGATIVE,
        choices=("auto",),
        used_if=_IF_GREEDY,
    )
