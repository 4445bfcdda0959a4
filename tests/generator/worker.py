"""Checks draws in a process of their own, so that one which stalls or crashes ends nothing else."""

import faulthandler
import multiprocessing
import traceback

import jax

from tests.generator.families import FAMILIES

PROGRAMS_KEPT = 20


def fault_of(family, seed, target):
    """What is wrong with one draw, or None."""
    if family == "large" or seed % PROGRAMS_KEPT == 0:
        jax.clear_caches()
    try:
        FAMILIES[family].check(FAMILIES[family](seed), target)
    except Exception as error:
        return "".join(traceback.format_exception_only(error))
    return None


def _set_up():
    faulthandler.enable()
    jax.config.update("jax_num_cpu_devices", 2)  # for the draws that are sharded


class Worker:
    """Runs functions in another process, which it replaces after a stall or a crash."""

    def __init__(self):
        self._start()

    def _start(self):
        self.pool = multiprocessing.get_context("spawn").Pool(1, _set_up)

    def run(self, seconds, function, *arguments):
        try:
            return self.pool.apply_async(function, arguments).get(seconds)
        except multiprocessing.TimeoutError:
            self.stop()
            self._start()
            return f"No answer in {seconds:g} s: the call has stalled or crashed."

    def stop(self):
        self.pool.terminate()
