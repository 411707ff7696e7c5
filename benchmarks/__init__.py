"""Speed beside the peers, as ratios from one run. `make bench` runs `python -m benchmarks`."""
