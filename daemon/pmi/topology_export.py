"""`topology_export.py LIBHWLOC` prints the topology as XML, with every I/O device, as MPICH would load it."""

import ctypes
import sys

_KEEP_ALL = 0

if __name__ == "__main__":
    hwloc, topology = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
    sys.exit(
        hwloc.hwloc_topology_init(ctypes.byref(topology))
        or hwloc.hwloc_topology_set_io_types_filter(topology, _KEEP_ALL)
        or hwloc.hwloc_topology_load(topology)
        or hwloc.hwloc_topology_export_xml(topology, b"-", ctypes.c_ulong(0))
    )
