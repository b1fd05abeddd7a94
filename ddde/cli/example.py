"""``ddde example``."""

from argparse import Namespace

from ddde import examples
from ddde.errors import InputError

GOOD_PHOTOS = 30
HISTORY_ROWS = 2400


def example(options: Namespace) -> None:
    folder = options.folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder; name a new one.")
    history = examples.orders(1500, "2025-03-03", 91, 10_000, seed=0)
    week = examples.orders(115, "2025-06-02", 7, 11_500, seed=1)
    pump = examples.pump()
    tables = {
        "orders.csv": history,
        "dirty.csv": examples.spoiled(history),
        "week.csv": examples.spoiled(week),
        "pump.csv": pump[:HISTORY_ROWS],
        "pump-today.csv": pump[HISTORY_ROWS:],
    }
    photos = {f"photos/{number:02}.png": examples.washer(number) for number in range(GOOD_PHOTOS)}
    photos["new-photos/good.png"] = examples.washer(GOOD_PHOTOS)
    photos["new-photos/scratched.png"] = examples.washer(GOOD_PHOTOS + 1, is_scratched=True)
    for name, photo in photos.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(folder / name)
    for name, table in tables.items():
        table.to_csv(folder / name, index=False, float_format="%.10g")
    print(f"Wrote {', '.join(tables)}, photos and new-photos in {folder}")
