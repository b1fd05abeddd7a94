"""What a fit is for."""

from dataclasses import dataclass

from ddde.errors import InputError


@dataclass(frozen=True)
class FitOptions:
    """The choices that a DataModule is built with, and that the fit follows.

    Attributes:
        conditionals: Whether each cell's distribution given the others is trained too, as for a table.
        calibrated: Whether the test rows calibrate an anomaly detector.
        holds_out: False to learn a detector's schema and constraints from every row, even an isolated one.
        saved: False for a fit that serves only these very rows, and so may use all that they hold.
        continuous: Whether every column is taken for a plain continuous number.
        from_array: Whether the rows were given as an array, so that samples are arrays too.
        images: Whether the rows are the pixels or features of images.
        unit_cube: Whether the rows live in the unit cube, which is then the paper's box.
        contamination: The share of anomalies to keep out of the fit and the calibration.
        effort: The factor on the density's usual number of steps.
        conditionals_effort: The same for the conditionals.
    """

    conditionals: bool = False
    calibrated: bool = False
    holds_out: bool = True
    saved: bool = True
    continuous: bool = False
    from_array: bool = False
    images: bool = False
    unit_cube: bool = False
    contamination: float = 0.0
    effort: float = 1.0
    conditionals_effort: float = 1.3

    def __post_init__(self) -> None:
        if not 0 <= self.contamination <= 0.3:
            raise InputError(
                f"contamination is a share up to 0.3, such as 0.03; got {self.contamination:g}."
            )


# These fits ask only about cells, so some of the time that a density would take is free.
FOR_FILLING = FitOptions(conditionals=True, saved=False, conditionals_effort=1.5)
FOR_INFORMATION = FitOptions(conditionals=True, saved=False, conditionals_effort=2.0)
# Wrong cells stand out well before the conditionals are as sharp as they can be.
FOR_CHECKING = FitOptions(conditionals=True, saved=False, conditionals_effort=0.8)
