"""Warns of versions that the plugin was not tested with. It follows these projects' internals."""

import re
import warnings
from importlib.metadata import distributions

# The oldest and the newest of each, as in the extra `onnx`.
TESTED = {
    "jax": ("0.10.2", "0.11.2"),
    "jax2onnx": ("0.17.1", "0.17.1"),
    "onnxruntime": ("1.32.0", "1.32.0"),
}


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)[:3]]


def warn_of_untested() -> None:
    untested = [
        f"{name} {found.version}"
        for name, (oldest, newest) in TESTED.items()
        for found in distributions(name=name)  # none, if it isn't installed
        if not _numbers(oldest) <= _numbers(found.version) <= _numbers(newest)
    ]
    if untested:
        tested = (f"{name} {' to '.join(dict.fromkeys(ends))}" for name, ends in TESTED.items())
        warnings.warn(
            f"jaxpool.onnx_plugin was not tested with {' or '.join(untested)}, so a conversion may "
            f"fail or give wrong values.\nIt works with {', '.join(tested)}. To get those, run: "
            'pip install "jaxpool[onnx]"',
            stacklevel=3,
        )
