"""rasterio: GDAL's settings, and a compressed raster that is left open."""

import numpy as np
import rasterio
from rasterio.env import get_gdal_config
from rasterio.transform import from_origin

from probe import rank, report

CHANGES = [{"env": {"GDAL_CACHEMAX": "32"}}, {"files": {"~/.gdal/gdalrc": "[configoptions]\nGDAL_NUM_THREADS=2\n"}}]


def create(name):
    shape = {"width": 32, "height": 32, "count": 1, "dtype": "int32"}
    return rasterio.open(name, "w", driver="GTiff", compress="lzw", transform=from_origin(5, 5, 2, 2), **shape)


raster = create(f"height{rank}.tif")
raster.write(np.arange(1024, dtype="int32").reshape(32, 32), 1)
report(cache=get_gdal_config("GDAL_CACHEMAX"), threads=get_gdal_config("GDAL_NUM_THREADS"))
