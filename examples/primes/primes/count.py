"""The command: each rank sieves its own stretch."""

import argparse

from mpi4py import MPI

from primes.sieve import primes_between


def main():
    parser = argparse.ArgumentParser(description="Count the primes below LIMIT.")
    parser.add_argument("limit", type=int, nargs="?", default=1_000_000)
    limit = parser.parse_args().limit

    comm = MPI.COMM_WORLD
    mine = primes_between(limit * comm.rank // comm.size, limit * (comm.rank + 1) // comm.size)
    total = comm.reduce(len(mine))
    if comm.rank == 0:
        print(f"{total:,} primes below {limit:,}")
