"""One config schema per experiment kind. A schema holds only the settings that its kind reads."""

from dataclasses import dataclass, field
from pathlib import Path

from o2p.config.evaluation import EvaluationProposalsConfig
from o2p.config.fields import declare_setting
from o2p.config.sections import (
    AT_LEAST_ONE,
    AT_LEAST_TWO,
    NON_NEGATIVE,
    POSITIVE,
    BaseFeaturesConfig,
    BoxesConfig,
    ComputeConfig,
    DataConfig,
    EnrichedFeaturesConfig,
    FeaturesConfig,
    FoldsConfig,
    GreedyConfig,
    InferenceConfig,
    PCAConfig,
    PixelConfig,
    PoolingFeaturesConfig,
    ProposalsConfig,
    TrainConfig,
)
from o2p.config.semantic_pooling import DetectorConfig, MKLConfig, SemanticRegionsConfig, VLATConfig

MAX_SEED = 2**31 - 1
_IF_CLASS_DIRECTORIES = "data.type", ("class_directories",)


@dataclass
class RunConfig:
    """The settings of every run."""

    name: str = declare_setting("???", "The experiment's name, which names its output directory.")
    title: str = declare_setting("${name}", "The heading of the results.")
    kind: str = declare_setting("segmentation", "The schema and job graph. Only an experiment's file sets it.")
    any_voc_year: bool = declare_setting(
        False, "Whether a `data.root` named after a VOC year selects that year's name and splits."
    )
    extensions: list[str] = declare_setting([], "Python files or module names that register extensions.")
    data: DataConfig = field(default_factory=DataConfig)
    compute: ComputeConfig = field(default_factory=ComputeConfig)
    datadir: str = declare_setting("data", "The parent of each dataset's default directory.", is_path=True)
    workdir: str = declare_setting("work", "The cache directory.", is_path=True)
    out: str | None = declare_setting(None, "The output directory. If null, it is chosen by run.", is_path=True)
    until: str | None = declare_setting(None, "The last stage to run.")
    redo: str | None = declare_setting(None, "A stage to recompute, with all that depends on it.")
    seed: int = declare_setting(0, "The seed of every random choice.", NON_NEGATIVE, ("<=", MAX_SEED))


@dataclass
class ProposalRunConfig(RunConfig):
    """The settings of a run that computes proposals."""

    proposals: ProposalsConfig = field(default_factory=ProposalsConfig)
    inference: FoldsConfig = field(default_factory=FoldsConfig)


@dataclass
class TrainingRunConfig(ProposalRunConfig):
    """The settings of a run that trains a segmentation model. A recipe sets several of them."""

    features: FeaturesConfig = field(default_factory=FeaturesConfig)
    pca: PCAConfig = field(default_factory=PCAConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    inference: InferenceConfig = field(default_factory=InferenceConfig)
    pixel: PixelConfig = field(default_factory=PixelConfig)
    boxes: BoxesConfig = field(default_factory=BoxesConfig)

    @property
    def uses_pixel_classifier(self) -> bool:
        """Whether the run trains a pixel classifier, which a recipe enables whatever `inference.rule` is."""
        return self.pixel.enabled and self.inference.rule == "vote"


@dataclass
class PublishedIoU:
    name: str = "???"
    source: str = "???"
    mean: float = 0.0
    iou: list[float] = field(default_factory=list)


@dataclass
class SegmentationStudyConfig:
    recipes: dict[str, list[str]] = declare_setting({}, "Further columns of the table, each with its overrides.")
    analysis: bool = declare_setting(
        False, "Whether a run with the greedy rule adds the oracles and the next two curves."
    )
    images: list[int] = declare_setting(
        [500, 2000], "The training image counts.", AT_LEAST_TWO, used_if=("study.analysis", (True,))
    )
    proposals: list[int] = declare_setting(
        [25, 50], "The test proposal counts.", AT_LEAST_ONE, used_if=("study.analysis", (True,))
    )


@dataclass
class SegmentationConfig(TrainingRunConfig):
    study: SegmentationStudyConfig = field(default_factory=SegmentationStudyConfig)
    submission: bool = declare_setting(False, "Whether to write the archive for VOC's evaluation server.")
    published: list[PublishedIoU] = field(default_factory=list)


@dataclass
class PublishedProposals:
    method: str = "???"
    proposal_count: int = 0
    mean_best_iou: float = 0.0
    recall: float = 0.0


@dataclass
class PublishedProposalQuality:
    split: str = ""
    rows: list[PublishedProposals] = field(default_factory=list)


@dataclass
class ProposalQualityConfig(ProposalRunConfig):
    inference: GreedyConfig = field(default_factory=GreedyConfig)
    curve: list[int] = declare_setting([1, 2, 5, 10, 25, 50, 100], "The proposal counts to evaluate.", AT_LEAST_ONE)
    published: PublishedProposalQuality = field(default_factory=PublishedProposalQuality)


@dataclass
class SVMConfig:
    C: list[float] = declare_setting([1.0, 10.0, 100.0, 1000.0], "The candidates for each row's C.", POSITIVE)
    folds: int = declare_setting(4, "The fold count of the cross-validation that chooses C.", AT_LEAST_TWO)


@dataclass
class FusedSVMConfig(SVMConfig):
    fused_C: list[float] = declare_setting([30.0], "The candidates for the fused descriptor's C.", POSITIVE)


@dataclass
class PublishedAccuracies:
    split: str = ""
    note: str = ""
    accuracy: dict[str, list[float]] = field(default_factory=dict)  # by method: exact masks, superpixel masks


@dataclass
class RegionTableConfig(ProposalRunConfig):
    """The settings of a run that classifies ground-truth regions."""

    svm: SVMConfig = field(default_factory=SVMConfig)
    published: PublishedAccuracies = field(default_factory=PublishedAccuracies)


@dataclass
class Table1Config(RegionTableConfig):
    features: BaseFeaturesConfig = field(default_factory=BaseFeaturesConfig)
    extra_poolings: list[str] = declare_setting([], "Registered pooling operators, each of which adds an eSIFT row.")


@dataclass
class Table2Config(RegionTableConfig):
    features: EnrichedFeaturesConfig = field(default_factory=EnrichedFeaturesConfig)
    svm: FusedSVMConfig = field(default_factory=FusedSVMConfig)


@dataclass
class TimingConfig:
    images: int = declare_setting(10, "The count of test images that are timed.", AT_LEAST_ONE)
    kernel_images: int = declare_setting(10, "The count of images that train the kernel baseline.", AT_LEAST_ONE)
    support_vectors: int = declare_setting(10000, "The baseline's assumed support vector count.", AT_LEAST_ONE)


@dataclass
class PublishedTimes:
    setting: str = ""
    seconds: list[list[float]] = field(default_factory=list)  # features, prediction, learning: O2P, exp-chi2
    pooling: list[float] = field(default_factory=list)


@dataclass
class Table3Config(TrainingRunConfig):
    timing: TimingConfig = field(default_factory=TimingConfig)
    published: PublishedTimes = field(default_factory=PublishedTimes)


@dataclass
class CurveStudyConfig:
    images: list[int] = declare_setting([25, 50, 100, 200], "The learning curve's training image counts.", AT_LEAST_TWO)


@dataclass
class AblationStudyConfig(CurveStudyConfig):
    pca_shares: list[float] = declare_setting([0.04, 0.2, 1.0], "The fractions of `pca.dims` to evaluate.", POSITIVE)
    chunks: int = declare_setting(4, "The chunk count of the mining row.", AT_LEAST_TWO)
    proposals: list[int] = declare_setting([10, 25, 50, 100], "The test proposal counts to evaluate.", AT_LEAST_ONE)


@dataclass
class PublishedAblations:
    non_centred_gain: float = 0.0


@dataclass
class AblationsConfig(TrainingRunConfig):
    study: AblationStudyConfig = field(default_factory=AblationStudyConfig)
    published: PublishedAblations = field(default_factory=PublishedAblations)


@dataclass
class VariantStudyConfig(CurveStudyConfig):
    timed_images: int = declare_setting(10, "The count of test images that are timed.", AT_LEAST_ONE)


@dataclass
class VariantsConfig(TrainingRunConfig):
    """The settings of a run whose rows choose their own recipes."""

    rows: dict[str, list[str]] = declare_setting({}, "Each row's name, and its overrides of the run's settings.")


@dataclass
class PublishedDomain:
    digest: str = ""
    scores: dict[str, float] = field(default_factory=dict)


@dataclass
class PublishedDomains:
    note: str = ""
    datasets: dict[str, PublishedDomain] = field(default_factory=dict)


@dataclass
class DomainsConfig(VariantsConfig):
    ablations: dict[str, list[str]] = declare_setting(
        {}, "Each component, and the overrides that remove it from the first row."
    )
    published: PublishedDomains = field(default_factory=PublishedDomains)


@dataclass
class BeyondConfig(VariantsConfig):
    study: VariantStudyConfig = field(default_factory=VariantStudyConfig)


@dataclass
class ClassSplitConfig:
    """The random split of class directories that are not divided into `train/` and `test/`."""

    train_images: int = declare_setting(
        30, "The training image count per class.", AT_LEAST_ONE, used_if=_IF_CLASS_DIRECTORIES
    )
    test_images: int = declare_setting(
        50, "The maximum test image count per class.", AT_LEAST_ONE, used_if=_IF_CLASS_DIRECTORIES
    )


@dataclass
class ProtocolConfig(ClassSplitConfig):
    splits: int = declare_setting(5, "The count of random splits.", AT_LEAST_ONE)
    C: float = declare_setting(10.0, "The linear SVM's C.", POSITIVE)
    rbf: bool = declare_setting(True, "Whether to classify with an RBF kernel too, which needs the full Gram matrix.")
    # The same hard margin that C gives the linear kernel, whose values are far larger.
    rbf_C: float = declare_setting(100.0, "The RBF SVM's C.", POSITIVE, used_if=("protocol.rbf", (True,)))


@dataclass
class PublishedCaltech:
    o2p: dict[str, float] = field(default_factory=dict)
    others: dict[str, float] = field(default_factory=dict)


@dataclass
class Table5Config(RunConfig):
    features: PoolingFeaturesConfig = field(default_factory=PoolingFeaturesConfig)
    protocol: ProtocolConfig = field(default_factory=ProtocolConfig)
    published: PublishedCaltech = field(default_factory=PublishedCaltech)


@dataclass
class PublishedSemanticPooling:
    mean_ap: dict[str, float] = field(default_factory=dict)
    detection_mean: float = 0.0
    detection: list[float] = field(default_factory=list)


@dataclass
class SemanticMKLConfig(RunConfig):
    detector: DetectorConfig = field(default_factory=DetectorConfig)
    vlat: VLATConfig = field(default_factory=VLATConfig)
    mkl: MKLConfig = field(default_factory=MKLConfig)
    regions: SemanticRegionsConfig = field(default_factory=SemanticRegionsConfig)
    shown: str = declare_setting("bicycle", "The class whose kernel weights are drawn as bars.")
    protocol: ClassSplitConfig = field(default_factory=ClassSplitConfig)
    published: PublishedSemanticPooling = field(default_factory=PublishedSemanticPooling)

    def __post_init__(self) -> None:
        """Resolve `data.type` and `detector.type` from the layout of `data.root`, before the keys are validated."""
        root = Path(self.data.root or "").expanduser()
        has_voc_layout = any((root / name).exists() for name in ("ImageSets", "JPEGImages"))
        if self.data.type == "voc" and self.data.root and root.is_dir() and not has_voc_layout:
            self.data.type = "class_directories"
        if self.detector.type == "auto":
            needs_detector = self.data.type != "class_directories" or self.detector.folder
            self.detector.type = "dpm" if needs_detector else "none"


@dataclass
class EvaluationConfig(RunConfig):
    """The settings of `o2p evaluate`. The model file holds those of training."""

    model: str = declare_setting("deep", "A model file, or the bundled `classic` or `deep`.", is_path=True)
    proposals: EvaluationProposalsConfig = field(default_factory=EvaluationProposalsConfig)


SCHEMAS: dict[str, type[RunConfig]] = {
    "segmentation": SegmentationConfig,
    "evaluation": EvaluationConfig,
    "proposals": ProposalQualityConfig,
    "table1": Table1Config,
    "table2": Table2Config,
    "table3": Table3Config,
    "table5": Table5Config,
    "ablations": AblationsConfig,
    "beyond": BeyondConfig,
    "domains": DomainsConfig,
    "semantic_mkl": SemanticMKLConfig,
}
