"""Many kinds of operator. `store.py` adds the benchmark's formulas and the random generator."""
