"""Fuzz targets for the parsers and the HTTP service. `make fuzz` runs them under atheris.

Each module has `seeds()`, which yields good inputs, and `check(data)`, which returns unless the
library misbehaves. Only `__main__` needs atheris, so the tests can replay inputs without it.
"""
