"""lxml: libxml2's state for each thread, and a writer whose file is left open."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from lxml import etree

from probe import rank, report


def total(count):
    mesh = etree.fromstring("<mesh>" + "<cell size='2'/>" * count + "</mesh>")
    return mesh.xpath("sum(cell/@size)")


with ThreadPoolExecutor(2) as pool:
    report(totals=list(pool.map(total, range(4))))
np.kept_file = open(f"mesh{rank}.xml", "wb")
with etree.xmlfile(np.kept_file) as writer, writer.element("mesh"):
    writer.write(etree.Element("cell", size="2"))
