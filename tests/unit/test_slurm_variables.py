"""Slurm's GPU options, in the spellings of several releases. tests/rig has those of Debian's, beside srun."""

import pytest

from mpj.core.errors import UserError
from mpj.daemon.plan import slurm


@pytest.mark.parametrize(
    ("env", "gpus", "shares"),
    [
        ({"SLURM_GPUS_PER_TASK": "a100:1,v100:1"}, "4,5,6,7", "4,5 6,7 4,5"),
        ({"SLURM_TRES_PER_TASK": "cpu=4,gres/gpu=2"}, "0,1,2", "0,1 2 0,1"),
        ({"SLURM_TRES_PER_TASK": "cpu:4,gres:gpu:a100:1"}, "0,1", "0 1"),
        ({"SLURM_TRES_PER_TASK": "gres/gpumem=40,gres/gpu"}, "0,1", "0 1"),
        ({"SLURM_TRES_BIND": "gres/nic:closest+gres/gpu:verbose,per_task:1"}, "0,1", "0 1"),
        ({"SLURM_TRES_BIND": "gres/gpu:map:2*2,3+gres/nic:none", "SLURM_GPUS_PER_TASK": "1"}, "2,3", "2 2 3 2"),
        ({"SLURM_GPU_BIND": "verbose", "SLURM_NTASKS_PER_GPU": "2"}, "0,1", "0 0 1 1 0"),
        ({"SLURM_GPU_BIND": "mask_gpu:0xC,10,010"}, "0,1,2,3", "2,3 1,3 3"),
        ({"SLURM_GPU_BIND": "map_gpu:1,0"}, "GPU-a,GPU-b", "GPU-b GPU-a"),
        ({"SLURM_GPU_BIND": "map_gpu:7,3"}, "2,3", "2 3"),
    ],
    ids=str,
)
def test_tasks_get_their_share_of_the_gpus(env, gpus, shares):
    binding, expected = slurm.gpu_binding(env), shares.split()
    assert [",".join(slurm.bound_gpus(binding, gpus.split(","), task)) for task in range(len(expected))] == expected


@pytest.mark.parametrize("given", ["single:0", "per_task:x", "map_gpu:", "mask_gpu:1,,2", "map_gpu:-1", "newest"])
def test_a_binding_that_makes_no_sense_is_named(given):
    with pytest.raises(UserError) as refusal:
        slurm.bound_gpus(slurm.gpu_binding({"SLURM_GPU_BIND": given}), ["0"], 0)
    assert refusal.value.message.startswith("Slurm's --gpu-bind=")


@pytest.mark.parametrize(
    "env", [{"SLURM_GPUS": "0"}, {"SLURM_GPUS_PER_TASK": "a100:0"}, {"SLURM_TRES_PER_TASK": "cpu=2,gres/gpumem=4"}]
)
def test_no_gpus_are_asked_of_a_job_that_has_none(env):
    assert (slurm.step_would_lack_gpus(env), slurm.gpu_binding(env)[0]) == (False, "none")
