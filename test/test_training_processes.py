"""`train` and `crossval` under torchrun, with two processes on loopback."""

import dataclasses
import os
import socket
import subprocess
import sys

import pytest
import torch

from st_stereo_ros import weights
from st_stereo_ros.training import processes
from st_stereo_ros.training.recipe import load_recipe
from st_stereo_ros.training.trainer import Trainer

CHANGES = {'height': '24', 'width': '48', 'steps': '1', 'validation': '1', 'scenes': '6'}
CHANGES |= {'batch': '1'}
# A thread of the group that outlives the command aborts the exit, though only now and then.
PROGRAM = """
import pathlib, sys
from st_stereo_ros.cli import main
status = main(sys.argv[1:])
threads = [name.read_text() for name in pathlib.Path('/proc/self/task').glob('*/comm')]
assert not any('gloo' in name for name in threads), threads
sys.exit(status)
"""


def torchrun(command, folder, *options):
    with socket.create_server(('127.0.0.1', 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, '-m', 'torch.distributed.run', '--nproc-per-node=2']
    launcher += ['--master-addr=127.0.0.1', f'--master-port={port}']
    launcher += ['--no-python', '--', sys.executable, '-c', PROGRAM]
    arguments = [command, 'thesis-small', f'--output={folder}', '--start=general', '--device=cpu']
    arguments += [*options, '--set', 'model=leastereo', *map('='.join, CHANGES.items())]
    environment = os.environ | {'GLOO_SOCKET_IFNAME': 'lo', 'OMP_NUM_THREADS': '1'}
    done = subprocess.run(launcher + arguments, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_train_steps_along_the_mean_of_both_gradients(tmp_path, monkeypatch):
    assert torchrun('train', tmp_path).count('step 1 of 1') == 1
    assert weights.read(tmp_path / 'weights.safetensors')[1]['stages'][-1]['processes'] == 2
    recipe = dataclasses.replace(load_recipe('thesis-small', CHANGES), model='leastereo')
    alone = []
    for rank in (0, 1):
        monkeypatch.setattr(processes, 'rank', lambda rank=rank: rank)
        trainer = Trainer(recipe, tmp_path / str(rank), torch.device('cpu'), 'general')
        trainer.run()
        alone.append(torch.cat([weight.grad.flatten() for weight in trainer.model.parameters()]))
    state = torch.load(tmp_path / 'checkpoint.pt')['optimisers'][0]['state']
    # After one step, Adam's average is a tenth of the gradient.
    together = 10 * torch.cat([state[i]['exp_avg'].flatten() for i in sorted(state)])
    assert (together - sum(alone) / 2).norm() < 0.02 * (alone[0] - alone[1]).norm()


def test_crossval_gives_each_process_a_fold(tmp_path):
    pytest.importorskip('scipy')
    pytest.importorskip('matplotlib')
    assert 'report in' in torchrun('crossval', tmp_path, '--models=leastereo', '--folds=2')
    runs = sorted(tmp_path.glob('leastereo/*'))
    writers = [{log.name.split('.')[-2] for log in (run / 'logs').iterdir()} for run in runs]
    assert [len(ids) for ids in writers] == [1, 1] and writers[0] != writers[1]
    assert 'leastereo' in (tmp_path / 'report.html').read_text('utf-8')
