"""Other people's checkpoints: LEAStereo's and RAFT's."""

import os
import sys

import cv2
import numpy as np
import pytest
import torch

from st_stereo_ros.data.images import read_image
from st_stereo_ros.errors import StereoError
from st_stereo_ros.models.thesis.checkpoints import convert_leastereo
from st_stereo_ros.models.thesis.flows import Raft
from st_stereo_ros.models.thesis.late import FlowWarped

# Width and inputs of each cell, as the authors' code builds them.
CELLS = {
    'feature': '16,32,32 8,32,64 16,64,32 8,32,64 8,64,32 8,32,32',
    'matching': '16,32,32 16,32,64 32,64,64 32,64,128 16,128,128 32,128,64 32,64,128 32,128,128 '
    '16,128,128 16,128,64 8,64,64 16,64,32',
}


@pytest.fixture(scope='module')
def official():
    """Random tensors in the layout of the official checkpoints."""
    heads = {'last_6': (32, 64, 1), 'last_12': (64, 128, 1), 'last_24': (128, 256, 1)}
    feature = {'stem0': (16, 3, 3), 'stem1': (32, 16, 3), 'stem2': (32, 32, 3)}
    matching = {'stem0': (32, 64, 3), 'stem1': (32, 32, 3), 'last_3': (1, 32, 3)}
    networks = {
        'feature': feature | heads | {'last_3': (32, 32, 1)},
        'matching': matching | heads | dict.fromkeys(['conv1', 'conv2'], (64, 128, 3)),
    }
    tensors = {}
    for axes, (network, units) in enumerate(networks.items(), 2):
        for index, cell in enumerate(CELLS[network].split()):
            width, older, newer = map(int, cell.split(','))
            units[f'cells.{index}.pre_preprocess'] = width, older, 1
            units[f'cells.{index}.preprocess'] = width, newer, 1
            for op in set(range(6)) - ({1} if axes == 2 else set()):
                units[f'cells.{index}._ops.{op}'] = width, width, 3
        for name, (outputs, inputs, size) in units.items():
            prefix = f'module.{network}.{name}'
            tensors[f'{prefix}.conv.weight'] = torch.randn(outputs, inputs, *[size] * axes)
            norm = torch.nn.BatchNorm1d(outputs).state_dict()
            tensors |= {f'{prefix}.bn.{key}': value for key, value in norm.items()}
    return tensors


def test_the_official_layout_converts(official, tmp_path):
    assert len(official) == 918
    learned = (t for name, t in official.items() if name.endswith(('weight', 'bias')))
    assert sum(tensor.numel() for tensor in learned) == 1_809_778
    saved = {'epoch': 3, 'state_dict': official, 'optimizer': {}}
    torch.save(saved, tmp_path / 'best.pth', _use_new_zipfile_serialization=False)
    state = convert_leastereo(tmp_path / 'best.pth')
    for ours, theirs in {
        'feature.cells.5.older.conv': 'feature.cells.5.pre_preprocess',
        'matching.skips.8.conv': 'matching.conv2',
        'matching.head': 'matching.last_3',
    }.items():
        assert torch.equal(state[f'{ours}.weight'], official[f'module.{theirs}.conv.weight'])
    assert state['matching.reach'] > 10_000


def test_a_checkpoint_that_does_not_fit_is_refused(official, tmp_path):
    key = 'module.matching.conv1.bn.bias'
    for fault, tensors in {
        '1 missing': {name: tensor for name, tensor in official.items() if name != key},
        '1 unknown': official | {'module.extra': torch.ones(1)},
        '1 of the wrong shape': official | {key: torch.ones(1)},
        '1 not finite': official | {key: torch.full((64,), torch.nan)},
        'no state dict': [1, 2],
    }.items():
        torch.save({'state_dict': tensors}, tmp_path / 'best.pth')
        with pytest.raises(StereoError, match=fault):
            convert_leastereo(tmp_path / 'best.pth')


def test_no_code_in_a_checkpoint_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / 'ran'),)

    torch.save({'state_dict': Payload()}, tmp_path / 'code.pth')
    (tmp_path / 'page.pth').write_text('<html>Not found</html>')
    for name in ('code.pth', 'page.pth'):
        with pytest.raises(StereoError, match='damaged'):
            convert_leastereo(tmp_path / name)
    assert not (tmp_path / 'ran').exists()


def test_raft_says_what_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, 'torchvision', None)
    with pytest.raises(StereoError, match='pip install torchvision'):
        Raft('small', 'absent.pth')


def test_raft_finds_kitti_flow_and_stays_frozen(data):
    pytest.importorskip('torchvision')
    raft = Raft('small', data / 'raft/raft-small.safetensors', updates=12)
    folder, window = data / 'kitti2012/training', np.s_[150:350, 400:900]
    images = [read_image(folder / f'image_0/000027_{n}.png')[window] for n in (10, 11)]
    described = [raft.describe(torch.tensor(image)[None, None]) for image in images]
    flow = raft(*described, images[0].shape)[0].permute(1, 2, 0).numpy()
    stored = cv2.imread(str(folder / 'flow_noc/000027_10.png'), cv2.IMREAD_UNCHANGED)[window]
    truth, known = stored[..., :0:-1] / 64 - 512, stored[..., 0] > 0
    error, motion = (np.median(np.linalg.norm(x[known], axis=1)) for x in (flow - truth, truth))
    assert error < 1 and motion > 4, (error, motion)

    model = FlowWarped(raft).train()
    assert not raft.network.training and not any(w.requires_grad for w in raft.parameters())
    image = torch.rand(1, 3, 24, 48) * 255
    assert model(image, image, model(image, image, None, 24)[1], 24)[0].isfinite().all()
