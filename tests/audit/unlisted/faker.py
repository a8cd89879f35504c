"""Faker: the generator that it makes at its import."""

from mpi4py import MPI
from faker import Faker

from probe import report

fake = Faker()
report(draw=[fake.name(), fake.address()], identifier=fake.uuid4())
Faker.seed(MPI.COMM_WORLD.rank)
report(seeded=fake.name())
