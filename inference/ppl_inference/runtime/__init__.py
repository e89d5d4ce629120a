"""Where and how work runs: devices and hosts, executors, checkpoints, progress bars and Numba."""
