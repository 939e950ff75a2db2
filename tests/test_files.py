import datetime as dt
import gzip
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from numpy.testing import assert_allclose

import steelyard

SAMPLE = 'id,sex,région,income,d\n007,F,"Île, Sud",1234.5,10.25\n12345678901234567890,M,Nord,25000.75,1200\n'
SAMPLE += '009,M,"Île, Sud",250,12.5\n010,F,Nord,9000,600\n'
TARGETS = 'variable,level,total\nsex,F,650.5\nsex,M,1250\nrégion,"Île, Sud",30\nrégion,Nord,1870.5\n'
JOB = "calibrate s.csv t.csv --weight d --out w.parquet"


def european(text):
    cells = pl.read_csv(text.encode(), infer_schema=False)
    numbers = [name for name in ("income", "d", "total") if name in cells.columns]
    grouped = pl.col(numbers).str.replace(".", ",", literal=True).str.replace(r"^(\d+)(\d{3})\b", "$1.$2")
    return cells.with_columns(grouped).write_csv(separator=";")


SAVED = {
    "semicolons and decimal commas": european,
    "spaces between thousands": lambda text: european(text).replace(".", "\u202f"),
    "quoted thousands": lambda text: text.replace("1200", '"1,200"').replace("1250", '"1,250"'),
    "tabs": lambda text: pl.read_csv(text.encode(), infer_schema=False).write_csv(separator="\t"),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "titles and notes": lambda text: f"Survey of sex, 2026\nsep=,\n\n{text}\nSource: the office, 2026\n",
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n", 2),
    "header case and spaces": lambda text: text.split("\n")[0].upper().replace(",", " , ") + text[text.index("\n") :],
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "space after separators": lambda text: text.replace(",", ", ").replace(",  Sud", ", Sud"),
}


def save(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def weights(name="w.parquet"):
    return steelyard.read(name).numeric("calibrated_weight").cast(float).to_numpy()


@pytest.fixture
def clean(command):
    save("s.csv", SAMPLE)
    save("t.csv", TARGETS)
    command(JOB)
    return weights()


@pytest.mark.parametrize("manner", SAVED)
@pytest.mark.parametrize(("name", "text"), [("s.csv", SAMPLE), ("t.csv", TARGETS)], ids=["sample", "targets"])
def test_files_as_people_save_them_give_the_same_weights(command, clean, manner, name, text):
    save(name, SAVED[manner](text))
    command(JOB.replace("w.parquet", "w.csv"))
    assert_allclose(weights("w.csv"), clean, rtol=1e-12)


def test_a_csv_comes_back_to_the_letter(command, clean):
    text = european(SAMPLE).replace("007", '"007"').replace("009", '5" pipe').replace("010", '"two\nlines"')
    lines = [line.encode("cp1252") for line in text.replace("\n", "\r\n").replace("two\r", "two").split("\r\n")]
    Path("s.csv.gz").write_bytes(gzip.compress(b"\r\n".join(lines)))
    command("calibrate s.csv.gz t.csv --weight d --out w.csv.gz")
    written = [line.rpartition(b";") for line in gzip.decompress(Path("w.csv.gz").read_bytes()).split(b"\r\n")]
    assert [line[0] for line in written] == lines
    assert [float(line[2].replace(b",", b".")) for line in written[1:-1]] == pytest.approx(clean, rel=1e-14)


def test_only_notes_and_totals_are_left_out_below_a_sample(command):
    save("t.csv", "variable,mean\nx,2.5\n")
    save("s.csv", "id,x,note\n#1 a,1,\n#2 b,2,\n#3 c,3,\nTotal,6,\n\nFieldwork ended in May\n")
    assert "the totals 'Total, 6'" in command("calibrate s.csv t.csv --out w.csv").out
    assert pl.read_csv("w.csv")["x"].to_list() == [1, 2, 3]


def test_a_name_in_merged_cells_stands_for_each_row(command, clean):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for row, line in enumerate([["variable", "level", "total"], [None, "F", 2], [None, "M", 6]]):
            sheet.write_row(row, 0, line)
        sheet.merge_range("A2:A3", "sex")
    command("calibrate s.csv t.xlsx --out w.parquet")
    assert_allclose(weights(), [1, 3, 3, 1])


def test_a_number_that_nothing_settles_names_its_cell_and_the_option(command, clean):
    save("t.csv", "variable;level;total\nsex;F;650\nsex;M;1.200\n")
    assert "'1.200' in row 2 of the column 'total'" in (error := command(JOB, status=2).err)
    assert "--decimal" in error
    save("s.csv", european(SAMPLE))
    command(JOB, "--decimal comma")
    assert weights().sum() == pytest.approx(1850)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (SAMPLE.replace('"', ""), "Row 1 of s.csv has more values"),
        (SAMPLE.replace("income", "sex"), "Two columns are named 'sex'"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(command, clean, content, words):
    save("s.csv", content)
    assert words in command(JOB, status=2).err


@pytest.mark.parametrize("kind", ["parquet", "xlsx", "sav", "dta", "sas7bdat", "csv.gz"])
def test_a_damaged_file_is_named(command, clean, kind):
    save(f"s.{kind}", "not what it seems")
    assert f"Cannot read s.{kind}" in command(JOB.replace("s.csv", f"s.{kind}"), status=2).err


@pytest.mark.parametrize("kind", ["tsv", "parquet", "xlsx", "sav", "zsav", "dta"])
def test_every_format_is_written_and_read_without_loss(command, clean, kind):
    command(f"calibrate s.csv t.csv --weight d --out first.{kind} --column first")
    command(f"calibrate first.{kind} t.csv --weight d --out second.{kind}")
    assert_allclose(weights(f"second.{kind}"), clean, rtol=1e-14)
    assert steelyard.read(f"second.{kind}").frame["id"].to_list() == [
        "007",
        "12345678901234567890",
        "009",
        "010",
    ]


def test_sas_transport_files_are_read(command, clean):
    frame = pl.read_csv(SAMPLE.encode(), schema_overrides={"id": pl.String}).rename({"région": "region"})
    pyreadstat.write_xport(frame, "s.xpt")
    save("t.csv", TARGETS.replace("région", "region"))
    command("calibrate s.xpt t.csv --weight d --keep id --out w.csv")
    assert_allclose(weights("w.csv"), clean)
    assert pl.read_csv("w.csv", infer_schema=False).columns == ["id", "calibrated_weight"]


def test_an_spss_poll_with_percentages_in_excel(command):
    poll = pd.DataFrame(
        {"id": ["01", "02", "03", "04", "05"], "sex": [1.0, 2, 2, 9, 1], "day": [dt.date(2026, 1, 2)] * 5}
    )
    labels = {"sex": {1.0: "Male", 2.0: "Female", 9.0: "Refused"}}
    pyreadstat.write_sav(
        poll,
        "poll.sav",
        "A poll",
        {"sex": "Sex"},
        variable_value_labels=labels,
        missing_ranges={"sex": [9]},
        variable_measure={"sex": "nominal"},
    )
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "From the census")
        sheet, percent = book.add_worksheet("Quotas"), book.add_format({"num_format": "0.0%"})
        sheet.write(0, 1, "Targets for the poll")
        sheet.write_row(2, 1, ["Variable", "Level", "Share", "Tolerance"])
        for row, line in enumerate([["sex", "Male", 0.25, 0.04], ["sex", "Female", 0.75, 0.04]], 3):
            sheet.write_row(row, 1, line, percent)
    assert "'sex' is missing in 1 row (row 4)" in command("calibrate poll.sav t.xlsx --out w.sav", status=2).err
    command("calibrate poll.sav t.xlsx --missing keep --out w.sav --report r.html")
    (before, meta), (after, kept) = (pyreadstat.read_sav(name, user_missing=True) for name in ("poll.sav", "w.sav"))
    pd.testing.assert_frame_equal(after.iloc[:, :3], before)
    # The tolerance is 4% of the target, though its cell holds 0.04.
    assert after["calibrated_weight"][[0, 3]].tolist() == pytest.approx([(1 + 0.05) / 2, 1])
    for name in ("file_label", "variable_value_labels", "missing_ranges"):
        assert getattr(kept, name) == getattr(meta, name)
    assert (kept.column_labels[1], kept.variable_measure["sex"]) == ("Sex", "nominal")
    assert kept.original_variable_types.items() > meta.original_variable_types.items()


def test_a_stata_household_survey_keeps_its_labels_and_missing_codes(command):
    people = pd.DataFrame(
        {
            "hh": pd.array([1, 1, 2, 3], "int32"),
            "sex": [1, 2, 2, 1],
            "vote": [1, "a", 2, 1],
            "day": [dt.date(2026, 1, 2)] * 4,
        }
    )
    labels = {"sex": {1: "Male", 2: "Female"}, "vote": {1: "Yes", "a": "Refused"}}
    pyreadstat.write_dta(people, "s.dta", variable_value_labels=labels, missing_user_values={"vote": ["a"]})
    save("t.csv", "variable,level,total\nsex,1,30\nsex,2,30\n")
    command("calibrate s.dta t.csv --household hh --out w.dta --household-column home")
    after, meta = pyreadstat.read_dta("w.dta", user_missing=True)
    assert after[people.columns].to_numpy().tolist() == people.to_numpy().tolist()
    assert (meta.variable_value_labels, meta.readstat_variable_types["hh"]) == (labels, "int32")
    assert after["home"].tolist() == pytest.approx([15] * 4)
    assert "vote=Yes" in command("estimate s.dta t.csv --proportion vote --skip-missing").out


def test_text_stays_text_in_a_spreadsheet(command):
    with xlsxwriter.Workbook("s.xlsx", {"strings_to_formulas": False, "default_date_format": "dd/mm/yyyy"}) as book:
        sheet = book.add_worksheet()
        for row, line in enumerate([["kind", "mixed"], ["=1+1", 5], ["@x", "007"], ["@x", dt.date(2026, 1, 2)]]):
            sheet.write_row(row, 0, line)
    command("targets s.xlsx --margin kind --out t.csv")
    assert "'=1+1" in Path("t.csv").read_text()
    command("calibrate s.xlsx t.csv --out w.xlsx")
    sheet = openpyxl.load_workbook("w.xlsx").active
    assert (sheet["A2"].value, sheet["A2"].data_type) == ("=1+1", "s")
    assert [cell.value for cell in sheet["B"]] == ["mixed", 5, "007", dt.datetime(2026, 1, 2)]


def test_files_from_python(command, clean):
    sample = steelyard.read("s.csv")
    fit = steelyard.calibrate(sample, steelyard.read_targets("t.csv", sample), weight="d")
    fit.write("w.csv")
    assert_allclose(weights("w.csv"), clean)
    with pytest.raises(steelyard.InputError, match="would change an input"):
        fit.write("s.csv")
