import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

CASES = sorted(path.parent.name for path in (Path(__file__).parents[2] / "shared" / "cases").glob("*/case.json"))


@pytest.mark.parametrize("name", CASES or ["none"])
def test_the_command_gives_the_reference_answer(name, shared, command):
    folder = shared / "cases" / name
    case = json.loads((folder / "case.json").read_text())
    words = [folder / case["sample"], folder / case["targets"], "--out out.csv"]
    for option, value in case["options"].items():
        words += ["--" + option.replace("_", "-"), *(value if isinstance(value, list) else [value])]

    if "refusal_names" in case:
        done = command("calibrate", *words, status=None)
        assert done.status in case["exit"]
        assert not Path("out.csv").exists()
        named = {
            word
            for word in case["refusal_names"] + case.get("innocent", [])
            if re.search(rf"\b({word})s?\b", done.err, re.I)
        }
        assert named == set(case["refusal_names"])
    elif (folder / "expected.csv").exists():
        command("calibrate", *words)
        expected = pl.read_csv(folder / "expected.csv", schema={"w": pl.Float64})["w"].to_numpy()
        found = pl.read_csv("out.csv", infer_schema=False)["calibrated_weight"].cast(float)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8 * expected.mean())
    else:
        for statistic, variable, domain, *figures in pl.read_csv(folder / "expected_estimates.csv").rows():
            command("estimate", *words, f"--{statistic} {variable}", f"--by {case['by']}" * bool(domain))
            found = pl.read_csv("out.csv").filter(pl.col("domain") == domain if domain else True)
            assert found.select("estimate", "se").row(0) == pytest.approx(figures, rel=1e-6)
