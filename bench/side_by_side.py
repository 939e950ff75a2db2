"""Time Steelyard and its peers on each workload, each in a process of its own, and print the ratios."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from timing import PEERS

FASTEST = {
    "poll": "rimpy",
    "margins": "rimpy",
    "areas": "rimpy",
    "mixed": "icarus",
    "greg": "weightpipe",
    "households": "R.sampling",
    "amounts": "icarus",
    "replicates": "svy",
    "many_margins": "rimpy",
    "two_factors": "rimpy",
}
EVERY_PEER = [*list(PEERS)[1:], "R.calibrate", "R.rake", "R.sampling"]
ACCURATE = 1e-6


def timed(program, workload, args):
    words = [
        sys.executable,
        Path(__file__).with_name("timing.py"),
        program,
        workload,
        args.seed,
        args.scale,
        args.input,
    ]
    try:
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=args.timeout)
    except subprocess.TimeoutExpired:
        return {"error": f"over {args.timeout} s"}
    return json.loads(done.stdout.splitlines()[-1]) if done.stdout else {"error": f"died with status {done.returncode}"}


def line(workload, program, result, own):
    start = f"{workload:14}{program:24}"
    if "seconds" not in result:
        return start + " ".join(result["error"].split())[:70]
    ratio = f"{result['seconds'] / own['seconds']:.2f}" if "seconds" in own else ""
    ratio = "misses" if not result["miss"] <= ACCURATE else ratio
    return f"{start}{result['seconds']:10.4f}{result['miss']:10.0e}{result['extra_mb'] or '':>10}{ratio:>10}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(FASTEST))
    parser.add_argument("--peers", choices=["fastest", "all", "none"], default="fastest")
    parser.add_argument("--input", choices=["polars", "pandas", "integers"], default="polars")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--timeout", type=int, default=300)
    args = parser.parse_args()
    print(f"{'workload':14}{'program':24}{'seconds':>10}{'miss':>10}{'extra MB':>10}{'ratio':>10}")
    for workload in args.workloads:
        own = timed("steelyard", workload, args)
        print(line(workload, "steelyard", own, own), flush=True)
        for peer in {"fastest": [FASTEST[workload]], "all": EVERY_PEER, "none": []}[args.peers]:
            if "cannot" not in (result := timed(peer, workload, args)):
                print(line(workload, peer, result, own), flush=True)
