"""DuckDB: the threads and generator of its default connection, and a database that is left open."""

import numpy as np
import duckdb

from probe import rank, report


def create():
    connection = duckdb.connect(f"results{rank}.db")
    connection.execute("create table steps as select range as step from range(100)")
    return connection


np.kept_connection = create()  # which leaves a write-ahead log, unless it is closed
[(draw, identifier, threads)] = duckdb.sql("select random(), uuid()::text, current_setting('threads')").fetchall()
report(draw=draw, identifier=identifier, threads=threads)
