"""Plotly: a renderer from a variable, and the ids of its pages."""

import re

import numpy as np
import plotly.graph_objects as go
import plotly.io as pio

from probe import rank, report

CHANGES = [{"env": {"PLOTLY_RENDERER": "json"}}]

figure = go.Figure(go.Scatter(y=np.arange(3) + rank))
figure.write_json(f"figure{rank}.json")
page = figure.to_html(include_plotlyjs=False)
report(identifier=re.search(r'id="([^"]+)"', page)[1], renderer=pio.renderers.default)
