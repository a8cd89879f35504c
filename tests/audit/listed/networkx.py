"""networkx: graphs from Python's generator, a layout from numpy's, and its settings."""

import networkx as nx
import numpy as np

from probe import rank, report

CHANGES = [{"env": {"NETWORKX_CACHE_CONVERTED_GRAPHS": "", "NETWORKX_FALLBACK_TO_NX": "1"}}]

graph = nx.gnp_random_graph(12, 0.5, seed=1)
report(seeded=list(graph.edges), drawn=list(nx.gnp_random_graph(12, 0.5).edges))
report(place=np.asarray(nx.random_layout(graph)[0]).tolist(), settings=nx.config)
nx.write_edgelist(graph, f"{rank}.edges")
