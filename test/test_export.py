"""`st-stereo export`, with the graphs run as the docs show."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from st_stereo_ros import cli
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.offline import export
from st_stereo_ros.runtime.plain import PlainRuntime
from st_stereo_ros.weights import load_model

onnx = pytest.importorskip('onnx')


@pytest.mark.parametrize('quality', ['fast', 'accurate'])
def test_the_graphs_follow_torch_over_a_sequence(quality, frames, tmp_path, monkeypatch):
    model = load_model('sts-live', 'general')
    if quality == 'accurate' and not hasattr(model, 'deep_selector'):
        pytest.skip('the shipped weights were not trained for accurate')
    monkeypatch.chdir(tmp_path)
    line = f'export --size 380x150 --quality {quality} --output stereo.onnx'.split()
    assert cli.main(line) == 0 and os.environ['ORT_DISABLE_TELEMETRY'] == '1'
    assert sorted(os.listdir()) == ['stereo.first.onnx', 'stereo.onnx']
    assert cli.main(line) == 1  # It does not overwrite.
    onnx.checker.check_model('stereo.onnx')
    assert {node.domain for node in onnx.load('stereo.onnx').graph.node} == {''}

    page = (Path(__file__).parent.parent / 'docs/offline.md').read_text()
    (code,) = re.findall(r'```python\n(.*?)```', page, re.DOTALL)
    pairs = [(to_grey(frame.left), to_grey(frame.right)) for frame in frames[3:]]
    exec(code, names := {'pairs': pairs})
    shapes = [each.shape for each in names['later'].get_outputs()[2:]]
    assert shapes == [each.shape for each in names['later'].get_inputs()[2:]]
    reference = PlainRuntime(model, torch.device('cpu'), 192, quality == 'accurate')
    alone = reference(*pairs[-1])[0]
    reference.reset()
    disparity, confidence = [reference(*pair) for pair in pairs][-1]
    assert np.quantile(abs(names['disparity'][0, 0] - disparity), 0.99) < 0.01
    assert np.quantile(abs(names['confidence'][0, 0] - confidence), 0.99) < 0.01
    assert np.quantile(abs(alone - disparity), 0.9) > 0.01  # So history took part.

    with pytest.raises(StereoError, match='the exported disparity is over'):
        other = PlainRuntime(model, torch.device('cpu'), 32, False)
        export._check([names['first'], names['later']], other, pairs)
