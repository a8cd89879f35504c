"""SQLAlchemy: a pooled connection that is left open, and ids from uuid."""

import uuid

from mpi4py import MPI
import sqlalchemy as sa

from probe import report

engine = sa.create_engine(f"sqlite:///results{MPI.COMM_WORLD.rank}.db")
steps = sa.Table("steps", sa.MetaData(), sa.Column("energy", sa.Float))
connection = engine.connect()
connection.exec_driver_sql("pragma journal_mode = wal")  # whose two files go when the database is closed
steps.create(connection)
connection.execute(steps.insert(), [{"energy": 1.5}, {"energy": 2.5}])
connection.commit()
report(total=connection.scalar(sa.select(sa.func.sum(steps.c.energy))))
report(draw=connection.scalar(sa.select(sa.func.random())), identifier=uuid.uuid4().hex)
