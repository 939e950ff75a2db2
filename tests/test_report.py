import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import steelyard

HOSTILE = ["<script>document.title='run'</script>", "$x^{$ & <b>", "</text></svg><img src=x>", "東京"]


def in_browser(page, folder):
    """The page as Chromium understands it, after checking that it prints."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    words = [
        browser,
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    words += ["--disable-component-update", "--disable-sync", f"--user-data-dir={folder / 'profile'}"]
    words += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    words += [f"--print-to-pdf={folder / 'page.pdf'}", "--dump-dom", page.resolve().as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=60, check=True).stdout
    assert (folder / "page.pdf").read_bytes().startswith(b"%PDF")
    return dom


def test_a_report_does_not_overwrite_the_sample(tmp_path):
    (path := tmp_path / "sample.csv").write_text("a\nx\ny\nx\n")
    fit = steelyard.calibrate(steelyard.read(path), {"a": {"x": 5, "y": 7}})
    with pytest.raises(steelyard.InputError, match="would change an input"):
        fit.report(path)
    assert path.read_text() == "a\nx\ny\nx\n"


def test_labels_stay_text_in_a_browser(tmp_path):
    fit = steelyard.calibrate(
        pl.DataFrame({"<i>": HOSTILE * 2}), {"<i>": dict(zip(HOSTILE, [2, 3, 4, 5], strict=True))}
    )
    fit.report(tmp_path / "r.html")
    dom = in_browser(tmp_path / "r.html", tmp_path)
    assert "<h1>All 4 targets are met.</h1>" in dom
    assert (dom.count("<svg"), re.findall("<(?:script|img|b|i)[ >]", dom)) == (3, [])
    assert all(text in dom for text in ("&lt;script&gt;", "$x^{$", "東京"))
    assert "<script" not in fit._repr_html_()


def test_the_report_stands_alone_and_records_the_run(command, survey, goals):
    survey.write_csv("s.csv")
    Path("t.json").write_text(json.dumps(goals))
    command(
        "calibrate s.csv t.json --weight d --bounds 0.5 2 --rescale design --out w.csv --report r.html --json r.json"
    )
    page, facts = (
        Path("r.html").read_text(),
        json.loads(Path("r.json").read_text(), parse_constant=pytest.fail),
    )
    assert not re.findall(r'(?:src|href)="[^#]|url\([^#]|@import', page)
    for words in (
        hashlib.sha256(Path("s.csv").read_bytes()).hexdigest(),
        steelyard.__version__,
        "0.5 2",
        "design weights were multiplied",
    ):
        assert words in page
        assert words in json.dumps(facts)
    assert [target["after"] for target in facts["targets"]] == pytest.approx([9200, 8800, 1.7e8])
    assert sum(facts["histograms"]["weights"]["counts"]) == survey.height


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [("--bounds 0.99 1.01", 3, "Repairs that work"), ("--scale nothing", 2, "What to correct")],
)
def test_a_refused_run_gets_a_report(command, survey, goals, options, status, words):
    survey.write_csv("s.csv")
    Path("t.json").write_text(json.dumps(goals))
    command("calibrate s.csv t.json --weight d --out w.csv --report r.html --json r.json", options, status=status)
    assert words in Path("r.html").read_text()
    assert json.loads(Path("r.json").read_text())["status"] in ("impossible", "bad input")
    assert not Path("w.csv").exists()


def test_it_stays_small_with_13000_targets():
    rng = np.random.default_rng(0)
    sample = pl.DataFrame(
        {
            "area": np.arange(39_000) % 1000,
            "age": np.arange(39_000) // 3000,
            "w": rng.lognormal(0, 0.3, 39_000),
        }
    )
    fit = steelyard.calibrate(sample, steelyard.targets_from(sample, "area:age", weight="w"))
    assert "All 13,000 targets are met" in (page := fit.report())
    assert len(page) < 150_000


def test_charts_and_refusals_from_python(survey, goals):
    figures = steelyard.calibrate(survey, goals, weight="d").figures()
    assert {name: type(figure) for name, figure in figures.items()} == dict.fromkeys(
        ["targets", "weights", "ratios"], Figure
    )
    assert "would need" in steelyard.refusal_report(
        steelyard.check(survey, goals, weight="d", bounds=(0.99, 1.01)).error
    )
