"""The command line of `train_net.py`, and its processes on one or more machines."""

import argparse
import os
import signal
import socket
import sys
from collections.abc import Sequence

import torch
from torch import distributed, multiprocessing

from ..errors import UserError, exit_on_error
from ..runtime import tune_process
from .job import Job, prepare
from .trainer import run


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Train or evaluate a detector.")
    add = parser.add_argument
    add("--config-file", required=True, metavar="FILE", help="a path, or a name under configs/")
    add("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS, or the run in OUTPUT_DIR")
    add("--num-gpus", type=int, default=1, help="processes on each machine, also on a CPU")
    add("--num-machines", type=int, default=1)
    add("--machine-rank", type=int, default=0, help="from 0, different on each machine")
    add("--dist-url", default="auto", help="tcp://HOST:PORT of the first machine")
    add("opts", nargs="*", metavar="KEY VALUE", help="config values to change")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_intermixed_args(argv)
    by_torchrun = "LOCAL_WORLD_SIZE" in os.environ
    local = int(os.environ["LOCAL_WORLD_SIZE"]) if by_torchrun else max(args.num_gpus, 1)
    world = int(os.environ["WORLD_SIZE"]) if by_torchrun else local * args.num_machines
    with exit_on_error():
        tune_process()
        if args.num_machines > 1 and args.dist_url == "auto":
            raise UserError("Several machines need --dist-url tcp://HOST:PORT of the first one.")
        if not 0 <= args.machine_rank < args.num_machines:
            raise UserError("--machine-rank counts from 0 and must be below --num-machines.")
        job = prepare(args.config_file, args.opts, args.eval_only, args.resume, local, world)
        if world == 1:
            run(job)
        elif by_torchrun:
            index = int(os.environ["LOCAL_RANK"])
            _worker(index, job, "env://", int(os.environ["RANK"]) - index, local, world)
        else:
            url = _free_address() if args.dist_url == "auto" else args.dist_url
            _spawn(job, url, args.machine_rank * local, local, world)


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


def _spawn(job: Job, url: str, first_rank: int, local: int, world: int) -> None:
    multiprocessing.set_sharing_strategy("file_system")  # Each tensor would hold a file open.
    group = multiprocessing.spawn(_worker, (job, url, first_rank, local, world), local, join=False)

    def forward(number: int, _: object) -> None:
        for process in group.processes:
            if process.is_alive():
                os.kill(process.pid, number)

    signal.signal(signal.SIGINT, forward)
    signal.signal(signal.SIGTERM, forward)
    try:
        while not group.join(grace_period=60):
            pass
    except multiprocessing.ProcessExitedException as error:  # The process has said why.
        sys.exit(abs(error.exit_code))


def _worker(index: int, job: Job, url: str, first_rank: int, local: int, world: int) -> None:
    with exit_on_error():
        tune_process()
        on_gpu = job.cfg.MODEL.DEVICE.startswith("cuda")
        if on_gpu:
            job.cfg.MODEL.DEVICE = "cuda"
            torch.cuda.set_device(index)
        elif "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(torch.get_num_threads() // local, 1))
        backend = "nccl" if on_gpu else "gloo"
        distributed.init_process_group(backend, url, world_size=world, rank=first_rank + index)
        try:
            run(job)
        finally:
            distributed.destroy_process_group()
