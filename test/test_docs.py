"""The docs must state what the code does."""

import re
from pathlib import Path

import pytest

from st_stereo_ros import __version__
from st_stereo_ros.settings import InterpolationNodeSettings, PlayerSettings, StereoNodeSettings

ROOT = Path(__file__).resolve().parent.parent


@pytest.mark.parametrize(
    'settings', [StereoNodeSettings, InterpolationNodeSettings, PlayerSettings]
)
def test_the_parameter_tables_are_current(settings):
    table = '\n'.join(setting.table_row() for setting in settings.describe())
    assert table in (ROOT / 'docs/node.md').read_text(), table


@pytest.mark.parametrize('page', ['README.md', 'docs/training.md'])
def test_python_examples_run(page, frames):
    (code,) = re.findall(r'```python\n(.*?)```', (ROOT / page).read_text(), re.DOTALL)
    names = {'pairs': [(frame.left, frame.right) for frame in frames[:2]]}
    exec(code, names)
    assert names.get('result', names.get('now')).disparity.max() > 1


def test_one_version_everywhere():
    for name in ('setup.py', 'package.xml', 'CHANGELOG.md'):
        assert re.search(rf"['> ]{re.escape(__version__)}\b", (ROOT / name).read_text()), name
