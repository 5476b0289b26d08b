"""The instruction forms that `ptx-difference.py` runs, and the way to run them on a GPU."""
