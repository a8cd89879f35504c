"""DEAP: draws from both global generators, and classes that it makes in a module of its own."""

import random

import numpy as np
from mpi4py import MPI
from deap import base, cma, creator, tools

from probe import report

creator.create("Fitness", base.Fitness, weights=(-1.0,))
creator.create("Individual", list, fitness=creator.Fitness)
individual = tools.initRepeat(creator.Individual, random.random, 3)
tools.mutGaussian(individual, mu=0, sigma=1, indpb=1)
offspring = cma.Strategy(np.zeros(3), sigma=1).generate(creator.Individual)
report(draw=list(individual), numpy_draw=[float(gene) for gene in offspring[0]])
report(received=[type(each).__name__ for each in MPI.COMM_WORLD.allgather(individual)])
