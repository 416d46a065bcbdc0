"""Times Shardfeed, alone and beside its peers. Run from the repository's root; each command has `--help`.

`python -m benchmarks` is the main table. The others are `benchmarks.cold`, `.sequences`, `.budgets`, `.failover`,
`.wide`, `.own_dataset`, `.derive`, `.tables`, `.mds` and `.gpu`.
"""
