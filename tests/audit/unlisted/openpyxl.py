"""openpyxl: a choice of parser from a variable, and temporary files that its exit handler removes."""

import io

import numpy as np
import openpyxl

from probe import rank, report

CHANGES = [{"env": {"OPENPYXL_LXML": "False"}}]

book = openpyxl.Workbook(write_only=True)
book.create_sheet("steps").append([rank, np.float64(1.5), "=A1+B1"])
stored = io.BytesIO()  # since a workbook has the time in whole seconds
book.save(stored)
report(rows=list(openpyxl.load_workbook(stored)["steps"].values), lxml=openpyxl.LXML)
