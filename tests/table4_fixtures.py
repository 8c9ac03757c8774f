"""A few real images in the layouts that Table 4 reads."""

from o2p.datasets.voc import read_split_ids
from o2p.io.atomic_write import write_atomically


def write_sample_datasets(samples, directory):
    """Copy a few `samples` into `directory` in VOC2011's and SBD's layouts, and return the overrides that select them.

    One of SBD's listed images is also in VOC2011's val split.
    """
    source, voc_root, sbd_root = samples / "VOCdevkit/VOC2007", directory / "VOC2011", directory / "dataset"
    sbd_ids = sorted(path.stem for path in (samples / "sbd/img").iterdir())[:2]
    voc_ids = read_split_ids(source / "ImageSets/Segmentation/trainval.txt")[:7]
    copies = {
        source / kind / f"{name}.{extension}": voc_root / kind / f"2007_{name}.{extension}"
        for name in voc_ids
        for kind, extension in (("JPEGImages", "jpg"), ("SegmentationClass", "png"), ("SegmentationObject", "png"))
    }
    copies |= {
        samples / "sbd" / kind / f"{name}.{extension}": sbd_root / kind / f"{name}.{extension}"
        for name in sbd_ids
        for kind, extension in (("img", "jpg"), ("cls", "mat"), ("inst", "mat"))
    }
    for origin, target in copies.items():
        write_atomically(target, origin.read_bytes())
    voc_ids = [f"2007_{name}" for name in voc_ids]
    split_lists = {
        voc_root / "ImageSets/Segmentation/train.txt": voc_ids[:4],
        voc_root / "ImageSets/Segmentation/val.txt": voc_ids[4:],
        sbd_root / "train.txt": sbd_ids[:1],
        sbd_root / "val.txt": [sbd_ids[1], voc_ids[-1]],
    }
    for path, names in split_lists.items():
        write_atomically(path, "\n".join(names))
    return [f"data.root={voc_root}", f"data.sbd.root={sbd_root}"]
