"""The objectives of the thesis's models."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from st_stereo_ros.data.synthetic.layouts import random_scene
from st_stereo_ros.models.thesis import BUILDERS
from st_stereo_ros.training import thesis


def batch_for(objective, size):
    rng = np.random.default_rng(3)
    rendered = objective.render(random_scene(rng, size, max_disparity=20))
    return torch.utils.data.default_collate([objective.record(rendered, rng, 0)])


def prepare(name):
    torch.manual_seed(0)
    objective, model = thesis.OBJECTIVES[name], BUILDERS['sts-lf2i']().requires_grad_(False)
    for part in objective.parts:
        model.get_submodule(part).requires_grad_()
    return objective, model, batch_for(objective, (160, 160) if 'flow' in name else (24, 48))


@pytest.mark.parametrize('name', thesis.OBJECTIVES)
def test_an_objective_teaches_its_parts_and_changes_no_other(name):
    objective, model, batch = prepare(name)
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    optimiser, totals = torch.optim.Adam(model.parameters(), 3e-4), []
    for _ in range(3):
        optimiser.zero_grad()
        total = sum(objective.losses(model, batch).values())
        total.backward()
        optimiser.step()
        totals.append(total.item())
    assert totals[-1] < totals[0]
    changed = {k.split('.')[0] for k, t in model.state_dict().items() if not t.equal(before[k])}
    assert changed == set(objective.parts)


def test_the_backbone_objective_can_be_recorded_in_a_graph():
    """No operation may read a value, take its shape from one, or bring one from the host."""
    called = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            called.add(operation.overloadpacket.__name__)
            if 'index' in str(operation):
                assert torch.bool not in [getattr(x, 'dtype', None) for x in tree_leaves(args)]
            return operation(*args, **kwargs or {})

    objective, model, batch = prepare('thesis-backbone')
    with Watch():
        sum(objective.losses(model, batch).values()).backward()
    assert 'convolution_backward' in called
    assert not called & {'_local_scalar_dense', 'nonzero', 'masked_select', 'lift_fresh'}


def test_colour_channels_are_mirrored_together():
    scene = random_scene(np.random.default_rng(0), (48, 96))
    rendered, colourful = thesis.render_colour_pair(scene), 0
    rendered['radiance'][:] = rendered['radiance'][..., :1]
    for use in range(20):
        sample = thesis.record_colour_pair(rendered, np.random.default_rng(use), use)
        spread = np.ptp(sample['left'], axis=0).max()
        assert sample['left'].shape == (3, 48, 96) and spread <= 6
        colourful += spread > 0
    assert 0 < colourful < 20
