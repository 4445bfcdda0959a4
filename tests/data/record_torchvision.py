"""Records torchvision's and timm's results: `python record_torchvision.py > torchvision.json`."""

import importlib
import json
import re
from pathlib import Path

import numpy as np

# Rows of (image, x1, y1, x2, y2): plain, tiny, of no size, reversed, partly and wholly outside.
ROIS = [
    [0, 0.7, 1.3, 6.2, 5.9],
    [0, 2.1, 3.2, 2.35, 3.4],
    [0, 4.3, 4.3, 4.3, 4.3],
    [0, 6.4, 5.1, 1.2, 0.6],
    [1, -3.7, -2.2, 3.1, 4.4],
    [1, 2.5, 3.5, 17.2, 12.6],
    [1, 30.1, 40.2, 35.7, 47.3],
]
CASES = [
    ("roi_pool", {"output_size": 2}),
    ("roi_pool", {"output_size": (3, 4), "spatial_scale": 0.5}),
    *(
        (
            "roi_align",
            {
                "output_size": size,
                "spatial_scale": scale,
                "sampling_ratio": ratio,
                "aligned": aligned,
            },
        )
        for size, scale, ratio in ((2, 1.0, -1), ((3, 2), 0.5, 2), (1, 0.7, 3))
        for aligned in (False, True)
    ),
]


def listed(tensor):
    numbers = [json.loads(f"{number:.6g}") for number in tensor.detach().numpy().ravel()]
    return {"shape": list(tensor.shape), "numbers": numbers}


def main():
    torch, torchvision, timm = map(importlib.import_module, ("torch", "torchvision", "timm"))
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.integers(-3, 4, (2, 2, 7, 8)), dtype=torch.float32, requires_grad=True)
    rois, cases = torch.tensor(ROIS), []
    for function, arguments in CASES:
        y = getattr(torchvision.ops, function)(x, rois, **arguments)
        dy = torch.tensor(rng.integers(-2, 3, y.shape), dtype=torch.float32)
        arrays = {"y": y, "dy": dy, "dx": torch.autograd.grad(y, x, dy)[0]}
        cases.append(
            {"function": function, "arguments": arguments}
            | {k: listed(v) for k, v in arrays.items()}
        )

    page = (Path(__file__).parents[2] / "docs/porting.md").read_text("utf-8")
    names = (
        vars(timm.layers.pool2d_same)
        | vars(timm.layers)
        | {"ops": torchvision.ops, "x": x, "rois": rois}
    )
    calls = {
        call: [
            {"sizes": sizes, "y": listed(eval(call, names | sizes))}
            for sizes in ({"k": 3, "s": 2}, {"k": 2, "s": 3})
        ]
        for call in re.findall(r"(?m)^\| (?:timm|torchvision) \| `(.*)` \| `jp\.", page)
    }
    versions = {"torchvision": torchvision.__version__, "timm": timm.__version__}
    parts = {
        "versions": versions,
        "x": listed(x),
        "rois": listed(rois),
        "cases": cases,
        "calls": calls,
    }
    lines = (f'"{name}":{json.dumps(part, separators=",:")}' for name, part in parts.items())
    print("{", ",\n".join(lines), "}", sep="\n")


if __name__ == "__main__":
    main()
