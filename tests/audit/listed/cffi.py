"""cffi: a callback, whose code is in memory that it maps, and a C stream that is left open."""

import os

import cffi

from probe import comm, rank, report

ffi = cffi.FFI()
ffi.cdef("int getpid(void); void *fopen(char *, char *); int fputs(char *, void *);")
libc = ffi.dlopen(None)
callback = ffi.callback("int(int)", lambda number: number + rank)
comm.Barrier()
report(own_pid=libc.getpid() == os.getpid(), result=callback(1))
libc.fputs(b"buffered by C", libc.fopen(f"{rank}.txt".encode(), b"w"))
