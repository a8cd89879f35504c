"""Counting primes on many ranks."""
