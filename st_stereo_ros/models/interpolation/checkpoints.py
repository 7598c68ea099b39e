"""Converts the checkpoint that DAIN's authors published."""

from pathlib import Path

from torch import Tensor

from st_stereo_ros.models.checkpoints import load_strictly, read_state, rename
from st_stereo_ros.models.interpolation.dain import Dain

_KERNEL_LAYERS = (0, 2, 5, 8, 11, 14, 17, 20, 23, 26, 29, 32)
_PREFIXES = {
    'depthNet': 'depth',
    'initScaleNets_filter1': 'kernels.heads.0',
    'initScaleNets_filter2': 'kernels.heads.1',
    **{f'initScaleNets_filter.{at}': f'kernels.trunk.{i}' for i, at in enumerate(_KERNEL_LAYERS)},
    **{f'ctxNet.block{i + 1}': f'context.{i}' for i in range(3)},
    **{f'rectifyNet.block{i + 1}': f'synthesis.{i}' for i in range(5)},
    **{f'flownets.dc_conv{i + 1}': f'flow.refine.{i}' for i in range(7)},
    **{
        f'flownets.conv{level}{suffix}': f'flow.pyramid.{level - 1}.{i}'
        for level in range(1, 7)
        for i, suffix in enumerate(('aa', 'a', 'b') if level == 6 else ('a', 'aa', 'b'))
    },
    **{
        f'flownets.{old.format(level)}': f'flow.decoders.{6 - level}.{new}'
        for level in range(2, 7)
        for old, new in (
            ('predict_flow{}', 'predict'),
            ('deconv{}', 'enlarge_flow'),
            ('upfeat{}', 'enlarge_features'),
            *((f'conv{{}}_{i}', f'dense.{i}') for i in range(5)),
        )
    },
}


def convert_dain(path: Path) -> dict[str, Tensor]:
    """Return the state of `dain` from the authors' `best.pth`, running no code in it."""
    model = Dain()
    # Old releases of torch did not count a norm layer's batches, and no result depends on that.
    counters = {k: v for k, v in model.state_dict().items() if k.endswith('num_batches_tracked')}
    rules = [(rf'^{old}\.', f'{new}.') for old, new in _PREFIXES.items()]
    tensors = rename(read_state(path), rules, r'.*\.num_batches_tracked$')
    return load_strictly(model, tensors | counters, path, 'DAIN').state_dict()
