"""Finding the shipped configs."""

from pathlib import Path

from ddde.errors import InputError

PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; in a checkout they lie beside it.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"


def shipped_configs() -> list[str]:
    return sorted(
        path.relative_to(CONFIGS).with_suffix("").as_posix() for path in CONFIGS.rglob("*.yaml")
    )


def config_path(name: str) -> Path:
    for path in (Path(name), CONFIGS / f"{name}.yaml"):
        if path.is_file():
            return path
    raise InputError(
        f"There is no config {name!r}. The shipped ones are {', '.join(shipped_configs())}."
    )


def config_paths(names: list[str] | None) -> list[Path]:
    return [config_path(name) for name in names or ()]
