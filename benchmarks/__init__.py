"""Benchmarks of secagg. Run them with `make bench`."""
