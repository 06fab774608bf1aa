import csv

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from denge import DengeError
from denge.tabular import reading
from denge.tabular.reading import Dialect, read_sheet

ROWS = [["şehir", "alan", "fiyat"], ["Iğdır", "1.5", "30"], ["#2", "2.25", ""], ["İzmir", "4.5", "90"]]
CLEAN = "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(text, *, name="table [1].csv", saved_as="utf-8", **dialect):
        (tmp_path / name).write_bytes(text.encode(saved_as))
        return read_sheet(tmp_path / name, Dialect(**dialect))

    return read


def rows_of(sheet):
    return [list(sheet.cells.columns), *sheet.cells.fillna("").to_numpy().tolist()]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (CLEAN, ""),
        ("\ufeff" + CLEAN.replace("\n", "\r\n", 2), ""),
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.replace(",", ";"), ""),
        (CLEAN.replace(",", "\t"), ""),
        (CLEAN.replace("\n", ",\n"), ""),
        ("\n" + CLEAN.replace("\n", "\n\n") + ",,\n", ""),
        (CLEAN.replace("30\n", "30\n,,\n  \n"), "2 empty rows"),
        ("Prices,,\n,,\n" + CLEAN, "1 row above the table: 'Prices'"),
        ("# Exported today\n# by hand\n" + CLEAN, "2 rows above"),
        (CLEAN + "Toplam,8.25,120\nSource: a survey\n", "holds totals: 'Toplam 8.25 120'"),
        (CLEAN + "Source: a survey\n", "1 row below"),
    ],
)
def test_gives_the_clean_files_cells_and_tells_what_it_left_out(read, text, note):
    sheet = read(text)
    assert rows_of(sheet) == ROWS
    assert note in " ".join(sheet.notes) if note else not sheet.notes


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    st.lists(st.lists(st.text("ab ,;\t|'\"#\n", max_size=6), min_size=2, max_size=2), min_size=1, max_size=9),
    st.sampled_from(",;\t"),
)
def test_reads_back_whatever_the_csv_module_writes_or_refuses(tmp_path_factory, cells, separator):
    rows = [["id", "one", "two"], *([f"r{number}", *row] for number, row in enumerate(cells))]
    path = tmp_path_factory.mktemp("written") / "table.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    assert rows_of(read_sheet(path, Dialect(separator=separator))) == rows


def test_decimal_commas_are_not_taken_for_separators(read):
    sheet = read("a;b\n" + "1,5;2,5\n" * 9)
    assert rows_of(sheet) == [["a", "b"]] + [["1,5", "2,5"]] * 9
    assert (sheet.likely_decimal, read(CLEAN).likely_decimal) == (None, ".")


@pytest.mark.parametrize("encoding", ["cp1254", "utf-16"])
def test_another_encoding_needs_its_flag(read, encoding):
    with pytest.raises(DengeError, match=f"--encoding.*{encoding}"):
        read(CLEAN, saved_as=encoding)
    assert rows_of(read(CLEAN, saved_as=encoding, encoding=encoding)) == ROWS


def test_a_first_row_of_numbers_is_data_or_names_as_the_user_says(read):
    text = "M,0.5,7\nF,0.25,9\n"
    with pytest.raises(DengeError, match="--no-header"):
        read(text)
    assert len(read(text, header=True).cells) == 1
    assert rows_of(read(text, header=False))[:2] == [["column1", "column2", "column3"], ["M", "0.5", "7"]]
    assert list(read("name,2021,2022,2023\nx,5,3,4\n").cells) == ["name", "2021", "2022", "2023"]


def test_a_sparse_first_row_is_kept_when_there_is_no_header(read):
    assert len(read("1,,,\n2,3,4,5\n6,7,8,9\n", header=False).cells) == 3


def test_rows_swallowed_by_two_stray_quotes_are_pointed_out(read):
    assert "stray quotes" in read('a,b\n1,"x\n2,y\n3,z"\n4,w\n').notes[0]


def test_parquet(tmp_path):
    rows = duckdb.sql("SELECT * FROM (VALUES ('Iğdır', 1.5, true), (NULL, 2.5, false)) t(\"şehir\", alan, b)")
    rows.write_parquet(str(tmp_path / "t [1].parquet"))
    sheet = read_sheet(tmp_path / "t [1].parquet", Dialect())
    assert rows_of(sheet) == [["şehir", "alan", "b"], ["Iğdır", "1.5", "true"], ["", "2.5", "false"]]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (" \n", {}, "is empty"),
        (",,\n,,\n", {}, "only empty rows"),
        ("a,b\n", {}, "no rows of data"),
        (CLEAN + "Van,1,5,20\n", {}, "data row 4 has 4 cells"),
        (CLEAN + "Van,20\n", {}, "data row 4 has 2 cells"),
        (CLEAN + 'Van,"1,20\n' + CLEAN, {}, "stray quote"),
        (CLEAN.replace("fiyat\n", "fiyat\n,m2,TL\n"), {}, "looks like units"),
        ("a,a\nx,y\n", {}, "Two columns are named 'a'"),
        (CLEAN, {"encoding": "turkish"}, "unknown"),
        (CLEAN, {"name": "t.parquet"}, "not a sound Parquet file"),
        (CLEAN, {"name": "t.XLSX"}, "Save the sheet as CSV"),
    ],
)
def test_refuses_what_it_cannot_read_safely(read, text, options, cause):
    with pytest.raises(DengeError, match=cause):
        read(text, **options)


@pytest.mark.parametrize(("limit", "value"), [("MAX_CELLS", 11), ("MAX_COLUMNS", 2), ("MAX_BYTES", 10)])
def test_limits(read, monkeypatch, limit, value):
    monkeypatch.setattr(reading, limit, value)
    with pytest.raises(DengeError, match="over the limit"):
        read(CLEAN)
