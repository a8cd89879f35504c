"""pydantic: models that look their types up in `__main__`, and defaults that are new each time."""

import os
import uuid

from mpi4py import MPI
import pydantic

from probe import report


class Job(pydantic.BaseModel):
    steps: "list[Step]"
    identifier: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    pid: int = pydantic.Field(default_factory=os.getpid)


class Step(pydantic.BaseModel):
    size: float


job = Job(steps=[{"size": MPI.COMM_WORLD.rank}])
report(identifier=job.identifier.hex, pid=job.pid, schema=Job.model_json_schema())
report(sizes=[each.steps[0].size for each in MPI.COMM_WORLD.allgather(job)])
