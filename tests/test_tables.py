"""Tables as people save them."""

import csv
import datetime
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import latentzoo as lz
from latentzoo.tables import files as table_files
from latentzoo.tables.columns import Columns
from latentzoo.tables.files import Reading
from latentzoo.tables.table import Table, spreadsheet_safe

CLEAN = "dose,when,result\n1.5,2024-01-02,yes\n-2.25,2024-02-13,no\n1200.5,2024-03-04,no\n"
WRITE_TABLE = """"dose" "when" "result"
"1" 1.5 2024-01-02 "yes"
"2" -2.25 2024-02-13 "no"
"3" 1200.5 2024-03-04 "no"
"""
EXPECTED = [[1.5, 19724], [-2.25, 19766], [1200.5, 19786]]


def read(path, content=None, **flags):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = Table.read(path, Reading(**flags))
    columns = Columns("result").found_in(table)
    return columns.arguments(table, None)[0].tolist(), list(table.column(columns.target))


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
    "spaces": CLEAN.replace(",", " "),
    "aligned": "  " + CLEAN.replace(",", "    ").replace("\n", "  \n  "),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "spaces under a title": "Trial\n\n" + CLEAN.replace(",", " "),
    "a title with spaces over commas with spaces": "The trial results\n" + CLEAN.replace(",", ", "),
    "write.table": WRITE_TABLE,
    "write.table, unquoted": WRITE_TABLE.replace('"', ""),
    "write.table, with commas": WRITE_TABLE.replace(" ", ","),
    "write.table, with awkward row names": WRITE_TABLE.replace('"2"', r'"a, \"b\" c"'),
    "day first": with_dates("02.01.2024", "13.02.2024", "04.03.2024"),
    "month first": with_dates("1/2/2024", "2/13/2024", "3/4/2024"),
    "named months": with_dates("2 Jan 2024", "13 Feb 2024", "4 Mar 2024"),
    "offsets": with_dates("2024-01-02T01:00+01:00", "2024-02-13T02:00+02:00", "2024-03-04T00:00Z"),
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
    *(
        (
            f"id,dose,result\na,1,2\nb,3,4\n{label},2,3\n{below}",
            "line 4, column 'id'.*summary",
            None,
        )
        for label in ("Average", "AVG.", "Median:", "Std. Dev.", "Overall average (n=2)", "Max")
        for below in ("", "Source: the trial,,\n")
    ),
    *(
        (CLEAN.replace("yes", error), "line 2, column 'result'.*error value", None)
        for error in ("#NULL!", "#DIV/0!", "#NAME?", "#WERT!", "#SPILL!", "Err:502", "#####")
    ),
    ("dose,result\n1,0\n2,#REF!\n3,0\n", "line 3, column 'result'.*error value", None),
    ("dose,result\n1,5,2\n2,5,3\n", "line 2: 3 cells.*decimal comma.*as in 1,5", None),
    ("dose,result\n1,5,2,25\n2,5,3,75\n", "line 2: 4 cells.*decimal comma", None),
    ("dose,result\n1,a\n-2,5,b\n3,a\n", "line 3: 3 cells.*as in -2,5", None),
    ("Trial\ndose,result,\n1,5,a,\n2,5,b,\n", "line 3: 3 cells.*decimal comma", None),
    ("dose,result\n1,200.5,a\n2,300.5,b\n", "line 2: 3 cells.*thousands", None),
    ("result\n1,5\n2,5\n", "line 2: 2 cells.*decimal comma", None),
    ("dose when result\n1 2 3\n4 5\n6 7 8\n", "line 3: 2 cell", None),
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


@pytest.mark.parametrize(
    "labels",
    [["+", "-", "-"], ["0", "0", "1+"], ["average", "good", "average"], ["#1", "#2", "#yes!"]],
)
def test_classes_that_resemble_gaps_or_numbers_stay_text(labels, tmp_path):
    rows = "".join(f"{7 * row},{label}\n" for row, label in enumerate(labels))
    assert read(tmp_path / "t.csv", f"dose,result\n{rows}")[1] == labels


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("daily return", ["0.5", "-0.25"]),
        ("daily return", ["0.5"]),
        ("count", ["1 200", "3 400"]),
        ("time", ["2024-01-02 10:30", "2024-01-03 11:30"]),
        ("time stamp", ["2024-01-02 10:30", "2024-01-03 11:30"]),
        ("date of visit", ["2 Jan 2024", "13 Feb 2024"]),
    ],
)
def test_spaces_within_a_lone_column_do_not_split_it(name, cells, tmp_path):
    (path := tmp_path / "t.csv").write_text("\n".join([name, *cells]))
    assert Table.read(path, Reading()).cells.to_dict("list") == {name: cells}


@given(
    values=st.lists(st.tuples(st.integers(-999, 999), st.integers(0, 999)), min_size=1, max_size=5),
    separator=st.sampled_from(" ,\t"),
    columns=st.sampled_from([["x"], ["x", "a name"]]),
)
def test_what_r_writes_is_read(values, separator, columns, tmp_path_factory):
    path, rows = tmp_path_factory.mktemp("table") / "t.txt", [v[: len(columns)] for v in values]
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([columns, *([str(n), *row] for n, row in enumerate(rows, 1))])
    cells = Table.read(path, Reading()).cells[columns]
    assert cells.to_numpy().astype(int).tolist() == [list(row) for row in rows]


@given(
    rows=st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6)), min_size=1, max_size=5),
    form=st.sampled_from(["{:.1f},{:.0f}", "{:.0f},{:.3f}", "{:.2f},{:.2e}"]),
)
def test_bare_decimal_commas_are_never_read(rows, form, tmp_path_factory):
    lines = "".join(form.format(*row).replace(".", ",") + "\n" for row in rows)
    with pytest.raises(ValueError, match="decimal comma"):
        read(tmp_path_factory.mktemp("table") / "t.csv", f"dose,result\n{lines}")


@pytest.mark.parametrize("code", ["-999", "-9999.0", "-999.9", "9999", "-99"])
def test_a_code_for_a_missing_value_is_pointed_out(code, tmp_path):
    with pytest.warns(lz.LatentzooWarning, match=f"line 3, column 'dose': '{code}'.*missing"):
        read(tmp_path / "t.csv", f"dose,result\n5,a\n{code},b\n9,a\n")


@pytest.mark.filterwarnings("error")
def test_nines_among_numbers_of_their_size_are_data(tmp_path):
    content = "dose,price,result\n-2000,700,a\n-999,999,b\n9,400,a\n"
    assert read(tmp_path / "t.csv", content)[0][1] == [-999, 999]


def test_a_wide_table_is_read_within_a_second(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 3000)).round(4)
    pd.DataFrame(values).add_prefix("g").assign(result=1).to_csv(tmp_path / "t.csv", index=False)
    began = time.thread_time()
    found = read(tmp_path / "t.csv")[0]
    assert time.thread_time() - began < 1
    np.testing.assert_allclose(found, values)


def test_spaces_that_could_mark_thousands_are_pointed_out(tmp_path):
    with pytest.warns(lz.LatentzooWarning, match="quotation marks"):
        assert read(tmp_path / "t.csv", "dose result\n7 200\n3 400\n") == ([[7], [3]], [200, 400])
    (path := tmp_path / "t.csv").write_text('"dose result"\n7 200\n3 400\n')
    assert Table.read(path, Reading()).column("dose result").tolist() == [7200, 3400]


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
