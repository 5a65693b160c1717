"""Tables as people save them."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import latentzoo as lz
from latentzoo import table_files
from latentzoo.commands.selection import Columns
from latentzoo.table_files import Reading
from latentzoo.tables import Table, as_floats, spreadsheet_safe

CLEAN = "dose,when,result\n1.5,2024-01-02,yes\n-2.25,2024-02-13,no\n1200.5,2024-03-04,no\n"
EXPECTED = [[1.5, 19724], [-2.25, 19766], [1200.5, 19786]]


def read(path, content=None, **flags):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = Table.read(path, Reading(**flags))
    columns = Columns("result").found_in(table)
    return as_floats(table.numbers(columns.inputs)).tolist(), list(table.column(columns.target))


def with_dates(*dates):
    return (
        CLEAN.replace("2024-01-02", dates[0])
        .replace("2024-02-13", dates[1])
        .replace("2024-03-04", dates[2])
    )


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "title": "Trial results,,\nprinted today\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "padded names": CLEAN.replace("dose,when,result", " Dose , When, RESULT "),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "ids": "".join(
        f"{7 * i or 'Patient ID'},{line}\n" for i, line in enumerate(CLEAN.splitlines())
    ),
    "row names": CLEAN.replace("\n", "\nr,", 3).replace(",", "\t"),
    "day first": with_dates("02.01.2024", "13.02.2024", "04.03.2024"),
    "month first": with_dates("1/2/2024", "2/13/2024", "3/4/2024"),
    "named months": with_dates("2 Jan 2024", "13 Feb 2024", "4 Mar 2024"),
}


@pytest.mark.filterwarnings("ignore::latentzoo.LatentzooWarning")
@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_clean_result(way, tmp_path):
    assert read(tmp_path / "t.csv", SAVED[way]) == (EXPECTED, ["yes", "no", "no"])


DOUBTFUL = [
    (CLEAN.replace("-2.25", "N/A"), "line 3, column 'dose'.*missing", None),
    (CLEAN.replace("-2.25", "<3"), "line 3, column 'dose'.*not a number", None),
    (CLEAN.replace("-2.25", "inf"), "line 3, column 'dose'.*infinite", None),
    (with_dates("a", "b", "c"), "line 2, column 'when'.*--inputs", None),
    (CLEAN.replace(",no\n", "\n", 1), "line 3: 2 cell", None),
    ("id,dose,result\na,1,2\nb,3,4\nTotal,4,6\n", "line 4, column 'id'.*summary", None),
    (CLEAN.replace("yes", '"yes'), "quotation mark takes in", None),
    ("dose;result\n1,200;a\n2,500;2.1\n3,125;b\n", "'dose'.*--decimal", {"decimal": "."}),
    (CLEAN.replace("when", "dose"), "two columns are named 'dose'", None),
    (CLEAN.replace("result", "outcome"), "no column 'result'", None),
    (CLEAN.encode("utf-16"), "save it as CSV UTF-8", None),
    ("1,2\n3,4\n", "expected column names", None),
    ("", "needs a header row", None),
    ("dose;result\n1.200;a\n3.400;b\n", "line 2, column 'dose'.*--decimal", {"decimal": ","}),
    (
        with_dates("02/01/2024", "12/02/2024", "04/03/2024"),
        "line 2, column 'when'.*--date-format",
        {"date_format": "%d/%m/%Y"},
    ),
    ("a,full,title\n" + CLEAN, "no column 'result'", {"header_line": 2}),
]


@pytest.mark.parametrize(("content", "message", "flags"), DOUBTFUL)
def test_a_doubtful_file_is_an_error_that_a_flag_settles(content, message, flags, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "t.csv", content)
    if flags:
        assert read(tmp_path / "t.csv", **flags)[0][0] in ([1200], EXPECTED[0])


@pytest.mark.filterwarnings("ignore::latentzoo.LatentzooWarning")
def test_workbooks(tmp_path):
    days = [datetime.date(2024, *day) for day in ((1, 2), (2, 13), (3, 4))]
    table = pd.DataFrame({"dose": [1.5, -2.25, 1200.5], "when": days, "result": ["y", "n", "n"]})
    table.to_excel(tmp_path / "one.xlsx", startrow=2)
    assert read(tmp_path / "one.xlsx") == read(tmp_path / "one.xlsx", decimal=",")
    assert read(tmp_path / "one.xlsx")[0] == EXPECTED
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        table[:1].to_excel(book, sheet_name="old")
        table.to_excel(book, sheet_name="new")
    with pytest.raises(ValueError, match="--sheet"):
        read(tmp_path / "two.xlsx")
    assert read(tmp_path / "two.xlsx", sheet="new")[0] == EXPECTED
    with pytest.raises(ValueError, match="not an xlsx"):
        read(tmp_path / "false.xlsx", CLEAN)


def test_a_spreadsheets_day_numbers_do_not_pass_for_the_fitted_dates(tmp_path):
    (path := tmp_path / "t.csv").write_text(with_dates("45293", "45335", "45355"))
    with pytest.raises(ValueError, match="'when' holds numbers, but the fit had dates"):
        Columns(inputs=["dose", "when"], dates=[False, True]).found_in(Table.read(path, Reading()))


@pytest.mark.parametrize("labels", [["+", "-", "-"], ["0", "0", "1+"]])
def test_classes_that_resemble_gaps_or_numbers_stay_text(labels, tmp_path):
    rows = "".join(f"{7 * row},{label}\n" for row, label in enumerate(labels))
    assert read(tmp_path / "t.csv", f"dose,result\n{rows}")[1] == labels


def test_a_counter_does_not_become_an_input_unnoticed(tmp_path):
    with pytest.warns(lz.LatentzooWarning, match="'case' may only label the rows"):
        read(tmp_path / "t.csv", "case,dose,result\n1,5,a\n2,3,b\n3,9,a\n")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(table_files.MOST_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 50 MB"):
        read(tmp_path / "big.csv")


@given(
    values=st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=6),
    style=st.sampled_from([(",", "."), ("\t", "."), (";", ",")]),
)
def test_numbers_survive_any_separator(values, style, tmp_path_factory):
    path, values = tmp_path_factory.mktemp("table") / "t.csv", [0.5, *values]
    pd.DataFrame({"x": values, "result": "a"}).to_csv(
        path, sep=style[0], decimal=style[1], index=False
    )
    np.testing.assert_allclose(np.ravel(read(path)[0]), values, rtol=1e-12, atol=1e-300)


def test_text_does_not_become_a_formula():
    safe = spreadsheet_safe(pd.DataFrame({"=name": ["=1+1", "@x", "plain"], "n": [-1, 2, 3]}))
    assert safe.to_dict("list") == {"'=name": ["'=1+1", "'@x", "plain"], "n": [-1, 2, 3]}
