"""A value that the rows most like its own do not have: those with its key, near it in time, or similar.

The evidence is the lift L = p(y | neighbours) / p(y). The numerator is a mixture of the neighbours'
exact values, kernels of three widths around their ranks, the same two for the rows just before and after,
and the column's marginal. EM sets the
mixture's weights for each column, so a column that its neighbours say little about has a lift near 1.
A wrong value is taken to follow the marginal, which makes 1 / L the Bayes factor for an error.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from ddde import priors
from ddde.arrays import Array
from ddde.constraints.kinds.unique_key import UniqueKey
from ddde.constraints.records import Records
from ddde.structure.neighbours import MIN_ROWS, Features, Forest, Neighbours, blocks, in_threads
from ddde.tasks.errors import error_rates
from ddde.tasks.errors.detector import ErrorDetector
from ddde.tasks.errors.finding import Finding, Proposal
from ddde.tasks.errors.inspection import Inspection, entered

FOREST = Forest(trees=64, bag=0.55, leaf=2)
RARITY = 40
# A value is scattered if it fills less than this share of its column, and has less than this lift.
MOST_SCATTERED = 0.05
LEAST_LIFT = 2.0
# The scales of the Laplace kernels, in ranks from 0 to 1.
WIDTHS = (0.004, 0.025, 0.12)


def _laplace_cdf(x: Array) -> Array:
    return np.asarray(0.5 - 0.5 * np.sign(x) * np.expm1(-np.abs(x)))


class ColumnNeighbours:
    """One field's forest and mixture, in one block of rows."""

    def __init__(
        self, records: Records, name: str, features: Array, forest: Forest, rng: np.random.Generator
    ) -> None:
        self.values = values = records[name]
        self.known = np.isfinite(values)
        self.is_ordered = records.is_ordered(name)
        self.is_measured = records.fields[name].kind != "category"
        ordered = np.sort(values[self.known])
        self.below = np.searchsorted(ordered, values) / len(ordered)
        self.upto = np.searchsorted(ordered, values, "right") / len(ordered)
        self.share = self.upto - self.below
        self.features = np.ascontiguousarray(features)
        self.neighbours = Neighbours(self.features, values, self.is_ordered, True, forest, rng)
        rows = np.arange(len(values))
        weights = self.neighbours.in_leaves(self.features, rows)
        # Which values are scattered shows only once the lifts are known with all rows voting.
        self.scattered = np.zeros(len(values), bool)
        # The rows on either side, and the marginal, do not depend on the row's other cells.
        by_position = self._lifts(rows, self.neighbours.adjacent(rows))
        self.fixed_lifts = np.vstack([by_position, np.ones(len(rows))])
        self.scattered = self._scattered(self._lifts(rows, weights, widths=())[0])
        lifts = np.vstack([self._lifts(rows, weights), self.fixed_lifts])
        self.mixture = error_rates.mixture_weights(lifts[:, self.known])
        # A level that only one row has is in no neighbour, which is no evidence against it.
        self.has_evidence = self.known & (self.is_measured | (self.share * len(ordered) > 1.5))
        # A level that is far rarer than the column's others is seldom among anyone's neighbours.
        least_lift = np.exp(-RARITY * self.share / self.share[self.known].mean())
        self.least_lift = least_lift * (not self.is_measured)
        self.log_lift = self._log_mixed(rows, lifts) * self.has_evidence

    def _log_mixed(self, rows: Array, lifts: Array) -> Array:
        """Return the log of the mixture's lift, from those of its components, (components, n)."""
        return np.asarray(np.log(np.maximum(self.mixture @ lifts, self.least_lift[rows])))

    def _scattered(self, exact_lifts: Array) -> Array:
        """Say which rows have a number that recurs, though among their neighbours hardly more than by chance.

        One wrong value in many rows looks like this, so such rows do not vouch for each other.
        """
        _, codes, counts = np.unique(self.below, return_inverse=True, return_counts=True)
        lifts = np.bincount(codes, exact_lifts) / counts
        is_few = counts < MOST_SCATTERED * self.known.sum()
        return np.asarray((is_few & (lifts < LEAST_LIFT))[codes] & self.is_measured)

    def _lifts(
        self, rows: Array, weights: sparse.csr_array, widths: Sequence[float] = WIDTHS
    ) -> Array:
        """Return each component's lift at the rows' own values, (components, n)."""
        owner = np.repeat(np.arange(len(rows)), np.diff(weights.indptr))
        low, high = self.below[rows][owner], self.upto[rows][owner]
        centres = (self.below + self.upto)[weights.indices] / 2
        is_equal = (centres > low) & (centres < high)
        votes = weights.data * ~(is_equal & self.scattered[rows][owner])
        masses = [is_equal]
        for width in widths if self.is_ordered else ():
            inside = _laplace_cdf((high - centres) / width) - _laplace_cdf((low - centres) / width)
            total = 1 - (np.exp(-centres / width) + np.exp((centres - 1) / width)) / 2
            masses.append(inside / total)
        share = self.share[rows].clip(1e-12)
        lifts = [np.bincount(owner, votes * mass, len(rows)) / share for mass in masses]
        return np.array(lifts)

    def weights(self, rows: Array, hidden: Array) -> sparse.csr_array:
        """Return the neighbours of some rows, without the features that are ``hidden``, (n, features)."""
        return self.neighbours.in_leaves(np.where(hidden, np.nan, self.features[rows]), rows)

    def log_lifts(self, rows: Array, hidden: Array) -> Array:
        """Return the rows' log-lifts without their ``hidden`` features, (n,).

        A split on a hidden feature sends a row to arbitrary neighbours. So the trees' lifts move towards 1
        by the square of those features' importance, which ignores the small shares of splits on noise.
        """
        found = self.log_lift[rows]
        if len(some := np.flatnonzero(hidden.any(1) & self.has_evidence[rows])):
            own = rows[some]
            lifts = self._lifts(own, self.weights(own, hidden[some]))
            lost = (hidden[some] @ self.neighbours.importances[: hidden.shape[1]]) ** 2
            lifts = lost + (1 - lost) * lifts
            found[some] = self._log_mixed(own, np.vstack([lifts, self.fixed_lifts[:, own]]))
        return np.asarray(found)


class Block:
    """The neighbours within some consecutive rows, by the position of each column."""

    def __init__(self, inspection: Inspection, rows: Array) -> None:
        self.start = int(rows[0])
        records = inspection.records.at(rows)
        features = Features(records, positions=True)
        matrix = features(records)
        names = [name for name in features.names if records.fields[name].columns[0] == name]
        names = [name for name in names if np.isfinite(records[name]).sum() >= MIN_ROWS]
        self.names = {inspection.table.place[name]: name for name in names}
        self.usable = {column: features.predicting(name) for column, name in self.names.items()}
        # Which features each column's cell enters.
        self.enters = np.array(
            [features.of_column(column.name) for column in inspection.table.columns]
        )

        def fit(column: int) -> ColumnNeighbours:
            forest = FOREST.for_table(len(rows) * len(features.names))
            rng = np.random.default_rng([inspection.seed, self.start, column])
            return ColumnNeighbours(
                records, self.names[column], matrix[:, self.usable[column]], forest, rng
            )

        self.columns = dict(zip(self.names, in_threads(fit, self.names), strict=True))


class NeighbourDetector(ErrorDetector):
    """Only a table that is fitted itself is judged by its own rows."""

    def __init__(self, inspection: Inspection) -> None:
        super().__init__(inspection)
        self.is_used = inspection.model is None and len(self.table) >= MIN_ROWS
        self.blocks = blocks(len(self.table), len(self.table.columns))
        self.starts = np.array([rows[0] for rows in self.blocks])
        self._block: Block | None = None

    def _by_block(self, rows: Array) -> Iterator[tuple[Block, Array]]:
        """Yield each block, with the positions of its own among the rows.

        Only the latest block's trees are kept, since they are large.
        """
        numbers = np.searchsorted(self.starts, rows, "right") - 1
        for number in np.unique(numbers).tolist() if self.is_used else ():
            if self._block is None or self._block.start != self.starts[number]:
                self._block = Block(self.inspection, self.blocks[number])
            yield self._block, np.flatnonzero(numbers == number)

    def log_odds(self, rows: Array, hidden: Array) -> Array | float:
        """A column that the conditionals do not model, such as an id, starts from the prior."""
        unmodelled = ~self.inspection.enters.any(1) & self.is_used
        return np.where(unmodelled, np.log(priors.ARBITRARY), -np.inf)

    def log_bayes_factor(self, rows: Array, hidden: Array) -> Array | float:
        factors = np.zeros(hidden.shape)
        for block, places in self._by_block(rows):
            unknown = entered(hidden[places] & ~self.table.masked[rows[places]], block.enters)
            for column, own in block.columns.items():
                log_lifts = own.log_lifts(
                    rows[places] - block.start, unknown[:, block.usable[column]]
                )
                factors[places, column] = -log_lifts
        # The row that has the same key is the trouble with a reused one, and cannot vouch for it.
        for column, is_reused in self._reused_keys:
            factors[is_reused[rows], column] = 0
        return factors

    @cached_property
    def _reused_keys(self) -> list[tuple[int, Array]]:
        inspection = self.inspection
        keys = (each for each in inspection.constraints if isinstance(each, UniqueKey))
        return [
            (inspection.columns_of(key.target)[0], key.violations(inspection.records))
            for key in keys
            if self.is_used
        ]

    def _reason(self, finding: Finding, usual: tuple[object, ...]) -> str:
        table = self.table
        text = table.written_range(usual, finding.column)
        name = table.columns[finding.column].name
        return f"the rows most like this one have {name} {text}; here it is {table.quoted(finding.row, finding.column)}"

    def propose(self, findings: Sequence[Finding], hidden: Array) -> Sequence[Proposal | None]:
        proposals: list[Proposal | None] = [None] * len(findings)
        column = findings[0].column
        rows = np.array([each.row for each in findings])
        for block, places in self._by_block(rows):
            if (own := block.columns.get(column)) is None:
                continue
            unknown = entered(hidden[places], block.enters[:, block.usable[column]])
            weights = own.weights(rows[places] - block.start, unknown)
            for k, i in enumerate(places.tolist()):
                near = slice(weights.indptr[k], weights.indptr[k + 1])
                values, codes = np.unique(own.values[weights.indices[near]], return_inverse=True)
                shares = np.bincount(codes, weights.data[near])
                value = own.values[rows[i] - block.start]
                if not len(values) or not np.isfinite(value):
                    continue
                best = shares.argmax()
                usual = values[[best]]
                if own.is_ordered and shares[best] < 0.5:
                    low, best, high = np.searchsorted(shares.cumsum(), [0.1, 0.5, 0.9])
                    usual = values[[low, high]]
                if usual[0] <= value <= usual[-1]:
                    continue
                plain = partial(self.inspection.plain, block.names[column], row=int(rows[i]))
                reason = partial(self._reason, findings[i], tuple(map(plain, usual)))
                probability = float(shares[best] * own.mixture[0])
                agreeing = (usual[0] <= values[codes]) & (values[codes] <= usual[-1])
                by_weight = np.argsort(-weights.data[near][agreeing], kind="stable")
                witnesses = block.start + weights.indices[near][agreeing][by_weight]
                proposals[i] = Proposal(
                    "unlike similar rows",
                    reason,
                    plain(values[best]),
                    probability,
                    witnesses=witnesses.tolist(),
                )
        return proposals
