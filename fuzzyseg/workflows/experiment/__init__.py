"""The experiments behind `sweep-window` and `compare`: trials, their summary, and figures."""
