"""``ddde benchmark people``: which columns a fit takes for people, against model-labelled ones."""

from typing import Any

from ddde.api.inputs import whole_chunk
from ddde.benchmarks import broad
from ddde.benchmarks.bench import Bench
from ddde.io.tables import open_table
from ddde.schema.cells import ParseOptions
from ddde.schema.inference import Hints, ParsedTable

# A language model read the name and some values of each column that is taken for people, and of each
# other category of ten or more values. These are the ones that it labelled as naming people or homes.
PEOPLE = {
    "538-antiquities-act": {"pres_or_congress"},
    "538-gop-candidate-visits-2024": {"Candidate name"},
    "538-media-mentions-2020": {"name", "query"},
    "538-most-common-name": {"FirstName", "Surname"},
    "538-presidential-candidate-favorables-20": {"politician"},
    "pudding-names-in-songs": {"name"},
    "HistData-GaltonFamilies": {"family"},
    "Stat2Data-Kershaw": {"Batter"},
    "causaldata-social_insure": {"address"},
    "dragracer-rpdr_contep": {"contestant"},
    "nlme-Phenobarb": {"Subject"},
}
MEASURES = {
    "has things taken for people": broad.LOWER,
    "has people taken for things": broad.LOWER,
    "has people": broad.HIGHER,
}


def run(bench: Bench) -> None:
    tables, tuning = broad.real_tables(bench.data_root)

    def measure(set: str, method: str) -> dict[str, Any]:
        # One file's dates could be read either way, and all are American.
        hints = Hints(parse_options=ParseOptions(date_order="mdy" if "538" in set else None))
        taken = {*ParsedTable.infer(whole_chunk(open_table(tables[set])), hints).identifiers}
        people = {*PEOPLE.get(set, ())}
        found = taken - people, people - taken, people
        return dict(zip(MEASURES, [int(bool(each)) for each in found], strict=True))

    cells = [bench.attempt(measure, set=name, method="DDDE") for name in bench.sets(list(tables))]
    broad.report(bench, cells, tuning, MEASURES)
