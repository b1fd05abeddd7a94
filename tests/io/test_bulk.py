import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddde.io.tables import open_table
from ddde.io.text import bulk

pytestmark = pytest.mark.conditionals_steps(10)


ODD_LINES = [
    "",
    "id,name,x",
    "# note",
    "7,a",
    "7,a,1,2",
    '7,"a\nb",1',
    '7,"a,""b""",1',
    '7,a"b,1',
    '7,"a"b,1',
    ",,",
    "---,---,---",
    "Total,,5",
]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.dictionaries(st.integers(210, 599), st.sampled_from(ODD_LINES), max_size=2),
    st.sampled_from(["\n", "\r\n"]),
)
def test_arrow_splits_a_file_as_the_careful_reader_does(tmp_path_factory, odd, end):
    path = tmp_path_factory.mktemp("bulk") / "rows.csv"
    path.write_bytes(
        end.join(
            ["Title", "id,name,x", *(odd.get(n, f"{n},é {n},{n / 8}") for n in range(600))]
        ).encode()
    )
    tables = []
    for cells in (1, 10**9):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bulk, "BATCH_CELLS", cells)
            tables.append(open_table(path))
    quick, careful = (pa.concat_tables(table.batches()) for table in tables)
    assert quick.equals(careful) and tables[0].notes == tables[1].notes
    assert len(list(tables[0].batches())) > 1
