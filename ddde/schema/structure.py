"""What the training data showed about how its rows relate, as it is stored with the schema."""

from dataclasses import dataclass, field


@dataclass
class Structure:
    """Columns are given by name.

    Attributes:
        clock: The columns that date a row, each with its role: a "time" or a "number", or else a
            calendar part such as "year".
        split: The rows that calibrate: "random" or "later" ones, other "entities", or "both".
        entity: The column that says whose row it is.
        newcomers: What an unknown entity is: "usual", "rare" or, in a settled column, "strange".
        series: The columns that tell one series from another; None for a plain table.
        sensors: The columns of a series that are judged by their past.
        by_series: The columns that only the series judges, and not the row's own score.
        advancing, random_walks: Columns whose level says nothing about a row.
        arrivals: For categories that keep gaining levels, the share of later rows with a new one.
        anonymous: Whether the fit left out what too few individuals share; see :mod:`ddde.schema.support`.
        salt: Keys are stored only as digests under it.
    """

    clock: dict[str, str] = field(default_factory=dict)
    split: str = "random"
    entity: str | None = None
    newcomers: str = "usual"
    series: list[str] | None = None
    sensors: list[str] = field(default_factory=list)
    by_series: list[str] = field(default_factory=list)
    advancing: list[str] = field(default_factory=list)
    random_walks: list[str] = field(default_factory=list)
    arrivals: dict[str, float] = field(default_factory=dict)
    anonymous: bool = False
    salt: str = ""
