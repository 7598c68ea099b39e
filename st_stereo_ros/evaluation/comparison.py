"""The statistics of a finished cross-validation."""

import numpy as np
from scipy import stats

from st_stereo_ros.evaluation.crossval import Run, Study
from st_stereo_ros.evaluation.tables import Table


def wilcoxon(differences: np.ndarray) -> float:
    """Return the two-sided p-value of the signed-rank test on paired differences."""
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0


class Comparison:
    """Every model's test errors, on the samples that have any ground truth.

    Attributes:
        names: Those samples.
        folds: The fold that tested each.
        errors: By model and measure, an array of seeds x samples.
    """

    def __init__(self, study: Study) -> None:
        scores = {run: study.scores(run) for run in study.runs}
        self.baseline = study.models[0]
        places = [
            (fold, name)
            for fold in range(len(study.splits))
            for name, each in scores[Run(self.baseline, study.seeds[0], fold)].items()
            if not np.isnan(each['bad-3'])
        ]
        self.names, self.folds = [name for _, name in places], np.array([f for f, _ in places])
        self.errors = {
            model: {
                measure: np.array(
                    [
                        [scores[Run(model, s, f)][n][measure] for f, n in places]
                        for s in study.seeds
                    ]
                )
                for measure in ('bad-3', 'D1', 'EPE', 'repeated bad-3')
            }
            for model in study.models
        }

    def by_fold(self, values: np.ndarray) -> np.ndarray:
        """Average a value of each sample within each fold."""
        return np.array([values[self.folds == fold].mean() for fold in np.unique(self.folds)])

    def differences(self, model: str) -> np.ndarray:
        """Return each sample's 3-pixel error less the baseline's, averaged over seeds."""
        return (self.errors[model]['bad-3'] - self.errors[self.baseline]['bad-3']).mean(0)

    def tables(self) -> dict[str, Table]:
        """Return the tables by title."""
        makers = {
            'Test errors: mean and standard deviation over folds': self._accuracy,
            f'3-pixel error against {self.baseline}: two-sided Wilcoxon tests': self._tests,
            '3-pixel error with the second pair replaced by the first': self._repeated,
        }
        return {
            title: [{'Model': model} | make(model) for model in self.errors]
            for title, make in makers.items()
        }

    def _spread(self, errors: np.ndarray) -> str:
        means = self.by_fold(errors.mean(0))
        return f'{means.mean():.2f} ± {means.std(ddof=1):.2f}'

    def _accuracy(self, model: str) -> dict[str, str]:
        errors = self.errors[model]
        seeds = errors['bad-3'].mean(1)
        return {
            '3-pixel %': self._spread(errors['bad-3']),
            'D1 %': self._spread(errors['D1']),
            'EPE px': self._spread(errors['EPE']),
            '3-pixel deviation over seeds': f'{seeds.std(ddof=1):.2f}' if len(seeds) > 1 else '',
        }

    def _tests(self, model: str) -> dict[str, str]:
        differences = self.differences(model)
        return {
            'Difference': f'{self.by_fold(differences).mean():+.3f}',
            'p by sample': f'{wilcoxon(differences):.2g}',
            'p by fold': f'{wilcoxon(self.by_fold(differences)):.2g}',
        }

    def _repeated(self, model: str) -> dict[str, str]:
        errors = self.errors[model]
        rise = (errors['repeated bad-3'] - errors['bad-3']).mean(0)
        return {
            '3-pixel %': self._spread(errors['repeated bad-3']),
            'Rise': f'{self.by_fold(rise).mean():+.3f}',
            'p by sample': f'{wilcoxon(rise):.2g}',
        }
