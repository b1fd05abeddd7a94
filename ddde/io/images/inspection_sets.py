"""MVTec's layout: train/good, test/KIND, and masks under ground_truth/KIND."""

from pathlib import Path

GOOD = "good"


def is_set(root: Path) -> bool:
    return (root / "train" / GOOD).is_dir()


def to_fit(path: Path) -> Path:
    return path / "train" / GOOD if is_set(path) else path


def to_score(path: Path) -> Path:
    return path / "test" if is_set(path) and (path / "test").is_dir() else path


def is_labelled(folder: Path) -> bool:
    """Whether this is a set's test folder, whose subfolders name good images and kinds of defect."""
    return folder.resolve().name == "test" and (folder / GOOD).is_dir()


def is_defective(folder: Path, image: Path) -> bool:
    return image.relative_to(folder).parts[0] != GOOD


def mask_of(folder: Path, image: Path) -> Path | None:
    place = folder.resolve().parent / "ground_truth" / image.relative_to(folder)
    names = (f"{image.stem}_mask.png", f"{image.stem}.png")
    return next(filter(Path.is_file, map(place.with_name, names)), None)
