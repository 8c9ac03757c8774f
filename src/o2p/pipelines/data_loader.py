"""The step before planning: it finds, downloads and inspects a run's data, and so may write files."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from o2p.config.schemas import RunConfig
from o2p.config.sections import DatasetSourceConfig
from o2p.datasets.records import ImageRecord
from o2p.datasets.synthetic import generate_dataset
from o2p.engine.compute import ComputeBackend
from o2p.engine.console import print_message
from o2p.engine.graph import JobGraph
from o2p.engine.store import Store
from o2p.errors import O2PError
from o2p.features.dinov2 import Backbone
from o2p.io.backbones import prepare_backbone
from o2p.io.download import install_archives
from o2p.io.images import get_base_source


@dataclass
class DataLoader:
    """What loading a run's data uses, and what it reports."""

    config: RunConfig
    store: Store
    compute: ComputeBackend
    dry_run: bool = False  # nothing may be downloaded or written
    notes: list[str] = field(default_factory=list)  # assumptions and omissions, repeated above the results table
    data_summary: dict[str, Any] = field(default_factory=dict)  # the `data` entry of run.json
    prints_notes: bool = True

    @classmethod
    def from_config(cls, config: RunConfig, dry_run: bool = False) -> Self:
        """Return a loader with the store and the compute backend that `config` selects. No worker starts yet."""
        compute = ComputeBackend.from_settings(config.compute.workers, config.compute.memory)
        store = Store(Path(config.workdir))
        if config.compute.type == "dask":
            try:
                from o2p.engine.dask_executor import DaskExecutor
            except ModuleNotFoundError:
                raise O2PError("compute=dask needs Dask, which is not installed; pip install distributed") from None
            compute = replace(compute, cluster=DaskExecutor(config.compute.address or None, compute.workers, store))
        return cls(config, store, compute, dry_run)

    def create_graph(self) -> JobGraph:
        """Return an empty job graph on this loader's store and compute backend."""
        return JobGraph(self.store, self.compute)

    def add_note(self, text: str) -> None:
        """Print `text` once, and keep it for the report."""
        if text not in self.notes:
            self.notes.append(text)
            if self.prints_notes:
                print_message(f"note: {text}")

    def prepare_backbone(self, backbone: Backbone | None) -> None:
        """Download and convert the weights of `backbone`, if there is one, before any worker needs them."""
        if backbone and not self.dry_run:
            prepare_backbone(backbone)

    def get_image_digest(self, record: ImageRecord) -> str:
        """Return the digest of the image of `record`, or "" if its file cannot be read."""
        source = get_base_source(record.image)
        return self.store.get_digest(source) if isinstance(source, Path) else source.digest

    def record_split_ids(self, name: str, train_ids: Sequence[str], test_ids: Sequence[str]) -> None:
        """Set `data_summary` from the dataset's `name` and the image ids of its two splits."""
        digest = hashlib.sha256("\n".join([*train_ids, "", *test_ids]).encode(errors="backslashreplace")).hexdigest()[
            :8
        ]
        self.data_summary = {"name": name, "train_images": len(train_ids), "test_images": len(test_ids), "ids": digest}

    def locate_dataset(self, source: DatasetSourceConfig | None = None, key: str = "data.root") -> Path:
        """Return the absolute directory of `source` (by default `config.data`), whose root is the setting `key`.

        Without a root, it is the default directory under `datadir`, which is downloaded or generated if missing.
        """
        source = source or self.config.data
        if not source.root and not source.folder:
            raise O2PError(f"{key} is not set; give the dataset's directory, as in {key}=DIR")
        root = Path(source.root) if source.root else get_default_root(self.config, source)
        if not root.exists() and not source.root and not self.dry_run:
            if source.archives:
                archives = [{"url": one.url, "checksum": one.checksum, "nested": one.nested} for one in source.archives]
                install_archives(archives, source.inner or "", root, Path(self.config.datadir) / "downloads")
            else:
                generate_dataset(root)
        if not root.is_dir():
            fix = f"correct {key}" if source.root else f"`o2p run` downloads it, or set {key}"
            raise O2PError(f"{root}: is not a directory; {fix}")
        return root.absolute()


def get_default_root(config: RunConfig, source: DatasetSourceConfig) -> Path:
    """Return the directory of `source` under the `datadir` of `config`."""
    return Path(config.datadir) / (source.folder or "")
