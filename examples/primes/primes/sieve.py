"""The sieve of Eratosthenes, for any stretch of numbers."""

import math


def primes_between(start, stop):
    start = max(start, 2)
    if start >= stop:
        return []
    candidates = bytearray([1]) * (stop - start)
    for prime in primes_between(2, math.isqrt(stop - 1) + 1):
        first = max(prime * prime, start + -start % prime)
        candidates[first - start :: prime] = bytes(len(range(first, stop, prime)))
    return [start + offset for offset, is_prime in enumerate(candidates) if is_prime]
