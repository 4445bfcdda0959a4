"""Draws whole calls of the public API from a seed, and checks them against a NumPy oracle.

- `calls` holds a drawn call, and prints it.
- `draw_calls` pairs a statistic with windows from `draw_windows`. `draw_data` fills the arrays.
- `oracle_windows` lists each window's cells, and `oracle_statistics` reduces such lists. `oracle`
  joins the two. They work in float64, and share no code with the package.
- `check` runs a call and compares.
"""
