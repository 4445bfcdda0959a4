"""Checks drawn calls for as long as asked, and prints each failure as a call to paste."""

import argparse
import faulthandler
import itertools
import random
import sys
import time
import traceback

import jax

from tests.generator.check import check
from tests.generator.draw_calls import draw_call
from tests.targets import TARGETS

REAL_TARGETS = ["native", "native", "native", "accelerator", "plain"]
PROGRAMS_KEPT = 20


def main():
    faulthandler.enable()
    parser = argparse.ArgumentParser(prog="python -m tests.generator", description=__doc__)
    parser.add_argument("--minutes", type=float, default=0, help="by default, one seed is checked")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first one")
    parser.add_argument("--large", action="store_true", help="megabytes, at the real thresholds")
    parser.add_argument("--target", choices=TARGETS, help="by default, each seed draws one")
    arguments = parser.parse_args()
    targets = REAL_TARGETS if arguments.large else list(TARGETS)
    targets = [arguments.target] if arguments.target else targets
    deadline, failures = time.monotonic() + 60 * arguments.minutes, 0
    print(f"Starting at seed {arguments.seed}.", flush=True)
    for seed in itertools.count(arguments.seed):
        target = random.Random(seed).choice(targets)
        try:
            check(draw_call(seed, arguments.large), target)
        except Exception as error:
            failures += 1
            again = f"--seed {seed} --target {target}{' --large' * arguments.large}"
            print(f"\n# {again}\n# {''.join(traceback.format_exception_only(error))}", flush=True)
        if arguments.large or seed % PROGRAMS_KEPT == 0:
            jax.clear_caches()
        if time.monotonic() >= deadline:
            break
    print(f"{failures} of the seeds from {arguments.seed} to {seed} failed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
