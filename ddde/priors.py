"""The prior rates of error, all in one place. A rate is a share of a column's cells."""

# The hypotheses about a cell that the conditionals weigh; see ddde.density.error_model.
TYPICAL = 0.97  # It is right, and follows its conditional.
HEAVY_TAIL = 0.02  # It is right, though far from what its row suggests.
ARBITRARY = 0.01  # It is wrong, and could be any value.
WRONG_ANCHOR = 0.005  # The same for the timestamp that the others are measured from.
FLIPPED_SIGN = 1e-3
SHIFTED_DECIMAL = 3e-4  # For each power of ten from 0.001 to 1000.
# The shares of arbitrary errors that make a new level, and a missing value.
NEW_LEVEL = 0.2
DROPPED = 0.03

# The other kinds of error.
TYPO = 0.005
BROKEN_PATTERN = 0.005
FAR_DATE = 0.005
DUPLICATE_ROW = 0.004
STRAY_NEGATIVE = 0.02

# A row that violates a constraint has a wrong cell with odds of this figure over the constraint's
# exception rate. Arithmetic seldom has true exceptions, and other kinds often do. A kind that is
# not listed has ARBITRARY.
VIOLATION = {
    "formula": 0.3,
    "one-hot": 0.3,
    "stated": 0.3,
    "stated dependency": 0.3,
    "functional dependency": 0.05,
    "constant ratio": 0.05,
    "inequality": 0.02,
}
# The same figure for every kind, in the anomaly score.
VIOLATION_IN_SCORE = 0.3

# The odds of errors that a cell's form shows, whatever its row.
MALFORMED = 49.0
PLACEHOLDER = 4.0
OUTVOTED = 0.15

# Rare is not wrong: a level or a spelling that is merely rare gets no more than these odds.
MOST_FOR_RARITY = 0.9
# A cell that keeps a constraint which gives its exact value gets no more than these.
MOST_IF_CONFIRMED = 0.01
# A term of a broken formula keeps these. Only a rival that is likely wrong by its own looks is then repaired.
LEAST_IF_BROKEN = 0.1
# No evidence earns more than these.
MOST = 999.0
