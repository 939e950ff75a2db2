from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

from steelyard import calibrate

STATED = {"sex": {"F": 9200, "M": 8800}, "psus": {12: 2000, 25: 3000, 40: 5000, 60: 8000}, "income": 1.7e8}
LAYOUTS = {
    "calmar.csv": "VAR,N,MAR1,MAR2,MAR3,MAR4\nSEX,2,9200,8800,.,.\nPSUS,4,2000,3000,5000,8000\nINCOME,0,1.7e8,.,.,.\n",
    "calmar_percent.csv": "var;n;mar1;mar2;mar3;mar4\nsex;2;51,1111111111;48,8888888889\n"
    "psus;4;2000;3000;5000;8000\nincome;0;1,7e8\n",
    "r.csv": '"","x"\n"(Intercept)",18000\n"sexM",8800\n"factor(psus)25",3000\n'
    '"factor(psus)40",5000\n"factor(psus)60",8000\n"income",1.7e8\n',
    "r.json": '{"(Intercept)": 18000, "sexM": 8800, "psus25": 3000, "psus40": 5000, "psus60": 8000, "income": 1.7e8}',
    "nested.json": '{"sex": {"F": 9200, "M": 8800}, '
    '"psus": {"12": 2000, "25": 3000, "40": 5000, "60": 8000}, "income": 1.7e8}',
    "words.csv": "Variable,Category,Target\nsex,F,9200\nsex,M,8800\n"
    "psus,12,2000\npsus,25,3000\npsus,40,5000\npsus,60,8000\nincome,,1.7e8\n",
}


@pytest.fixture
def weights(survey, command):
    survey.write_csv("s.csv")

    def run(files, *options, status=0):
        for name, text in files.items():
            Path(name).write_text(text)
        done = command("calibrate s.csv", *files, "--weight d --out w.csv", *options, status=status)
        return done.err if status else pl.read_csv("w.csv")["calibrated_weight"]

    return run


@pytest.mark.parametrize("name", LAYOUTS)
def test_other_programs_layouts_mean_the_same(survey, weights, name):
    assert_allclose(weights({name: LAYOUTS[name]}), calibrate(survey, STATED, weight="d").weights, rtol=1e-8)


def test_positions_are_shown_and_go_in_numeric_order(command):
    Path("s.csv").write_text("month\n10\n9\n")
    Path("t.csv").write_text("VAR,N,MAR1,MAR2\nmonth,2,3,4\n")
    assert "MAR1 = 9, MAR2 = 10" in command("calibrate s.csv t.csv --out w.csv").out
    Path("t.csv").write_text("VAR,N,MAR1,MAR2,MAR3\nmonth,3,3,4,5\n")
    assert "2 levels in the sample" in command("calibrate s.csv t.csv --out w.csv", status=2).err


def test_rs_tables_for_raking_come_one_to_a_file(survey, weights):
    found = weights(
        {
            "sex.csv": '"","sex","Freq"\n"1","F",9200\n"2","M",8800\n',
            "tenure.csv": "tenure,Freq\nown,8000\nrent,10000\n",
        }
    )
    assert_allclose(
        found,
        calibrate(survey, {"sex": STATED["sex"], "tenure": {"own": 8000, "rent": 10_000}}, weight="d").weights,
    )


def test_a_census_table_is_crossed_or_added_up(survey, weights):
    census = "Census 2026\n\nSex,Age,Count\nF,0-39,4000\nF,40+,5200\nM,0-39,4100\nM,40+,4700\n"
    crossed = {"sex:age": {"F:0-39": 4000, "F:40+": 5200, "M:0-39": 4100, "M:40+": 4700}}
    assert_allclose(weights({"c.csv": census}), calibrate(survey, crossed, weight="d").weights)
    summed = {"sex": STATED["sex"], "age": {"0-39": 8100, "40+": 9900}}
    assert_allclose(
        weights({"c.csv": census}, "--targets-margin sex --targets-margin age"),
        calibrate(survey, summed, weight="d").weights,
    )
    assert "which the sample lacks" in weights({"c.csv": census.replace("Age", "Years")}, status=2)


def test_numbers_that_could_be_percentages_need_the_option(survey, weights):
    files = {"t.json": '{"sex": {"F": 51, "M": 49}}'}
    assert "--targets-are" in weights(files, status=2)
    assert weights(files, "--targets-are shares").sum() == pytest.approx(survey["d"].sum())
    assert weights({"t.csv": "variable,level,percent\nsex,F,51\nsex,M,49\n"}).sum() == pytest.approx(survey["d"].sum())
