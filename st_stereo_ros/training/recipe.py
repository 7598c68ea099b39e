"""A recipe: one stage of training, as a YAML file."""

import dataclasses
from pathlib import Path
from typing import Any

from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import read_yaml

_SHIPPED = Path(__file__).parent / 'recipes'
_WARM_UP_STEPS = 100


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that decides a stage's result, except the weights that it starts from."""

    objective: str
    steps: int
    model: str = 'sts-live'
    batch: int = 4
    height: int = 128
    width: int = 384
    learning_rate: float = 0.01
    decay_share: float = 0.6
    weight_decay: float = 0.01
    reuse: int = 4
    workers: int = 0
    precision: str = 'auto'
    seed: int = 0
    optimiser: str = 'muon'
    halvings: str = ''
    epoch_steps: int = 35
    # Only the `thesis` objective reads these.
    disparity_range: int = 192
    validation: int = 20
    scenes: int = 200

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            may_be_zero = field.name in ('workers', 'seed', 'weight_decay', 'decay_share')
            if field.type is not str and not (value > 0 or (may_be_zero and value == 0)):
                limit = 'zero or more' if may_be_zero else 'above zero'
                raise StereoError(f'{field.name} must be {limit}, not {value}')
        if self.objective != 'thesis' and (self.height % 32 or self.width % 32):
            raise StereoError('height and width must be multiples of 32')
        if self.precision not in ('auto', 'fp32', 'bf16'):
            raise StereoError(f'precision must be auto, fp32 or bf16, not {self.precision!r}')
        if self.optimiser not in ('muon', 'adam'):
            raise StereoError(f'optimiser must be muon or adam, not {self.optimiser!r}')
        if not all(epoch.isdecimal() for epoch in self.halvings.split()):
            raise StereoError(f'halvings must be epochs, as in 30 50 300, not {self.halvings!r}')

    def rate_share(self, step: int) -> float:
        """Return the share of the learning rate to use after `step` steps."""
        if self.halvings:
            return 0.5 ** sum(step >= int(e) * self.epoch_steps for e in self.halvings.split())
        remaining = (self.steps - step) / max(self.decay_share * self.steps, 1)
        return min((step + 1) / _WARM_UP_STEPS, remaining, 1)


def shipped_recipes() -> dict[str, Path]:
    """Return the recipes in the package, by name."""
    return {path.stem: path for path in sorted(_SHIPPED.glob('*.yaml'))}


def load_recipe(name: str, overrides: dict[str, str] | None = None) -> Recipe:
    """Read a shipped recipe or a file, and replace the fields in `overrides`."""
    path = shipped_recipes().get(name, Path(name))
    if not path.is_file():
        raise StereoError(f'no recipe {name!r}; give a file or: {", ".join(shipped_recipes())}')
    values: dict[str, Any] = read_yaml(path) | (overrides or {})
    kinds = Recipe.__annotations__
    for key, value in values.items():
        if key not in kinds:
            raise StereoError(f'{path}: unknown field {key!r}; known: {", ".join(kinds)}')
        try:
            values[key] = kinds[key](value)
        except (TypeError, ValueError):
            kind = 'a whole number' if kinds[key] is int else 'a number'
            raise StereoError(f'{path}: {key} must be {kind}, not {value!r}') from None
    if missing := {'objective', 'steps'} - values.keys():
        raise StereoError(f'{path} lacks {" and ".join(sorted(missing))}')
    return Recipe(**values)
