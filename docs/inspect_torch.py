"""Shows the manual's builder the functions that `compat.torch` makes when it is imported."""

import sys
from typing import Any

import griffe


class InspectTorch(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        module: Any = pkg["compat.torch"]
        imported = griffe.inspect(module.path, filepath=module.filepath, import_paths=sys.path)
        for name in module.exports:
            module.set_member(name, imported[name])
