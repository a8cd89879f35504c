"""Helpers for the tests, the campaigns and the benchmarks. tests/README.md says how to import them."""
