"""The reference implementation of the paper's neighbour search (section 5.2), for tests, benchmarks and studies.

It needs the user's features, which never leave the device, so no server can use it.
"""

import warnings
from collections.abc import Sequence
from typing import Final

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor

from cloud_trainer.personalization.personalizer import Personalizer
from cloud_trainer.personalization.search import GmmBatch, stack_gmms
from edge_sdk.model import DiagonalGmm
from edge_sdk.types import Floats

DIMENSIONS: Final = 10
COMPONENTS: Final = 10
SAMPLE_COUNT: Final = 1000

_VARIANCE_FLOOR: Final = 0.01  # of the user's mean variance, since a component may collapse onto one utterance


def paper_neighbours(
    personalizer: Personalizer, users: Sequence[Floats], *, speakers: Sequence[Floats] | None = None
) -> Tensor:
    """Find each user's neighbours as the paper does, with a new PCA and new GMMs for each user.

    Args:
        personalizer: Supplies the bank, the neighbour count and the seed.
        users: For each user, a row of features for each utterance.
        speakers: The same features for each of the bank's speakers. The default is the bank's own rows.

    Returns:
        Indices into the bank, of shape (users, count), which `Personalizer.fit` takes as `neighbours`.
    """
    bank, candidates, settings = personalizer.bundle.bank, personalizer.candidates, personalizer.settings
    speakers = np.split(bank.inputs, np.cumsum(bank.counts)[:-1]) if speakers is None else speakers
    rows = [speakers[index] for index in candidates.tolist()]
    divergences = torch.stack([compute_paper_divergences(user, rows, seed=settings.seed) for user in users])
    return torch.from_numpy(candidates)[divergences.argsort(stable=True)[:, : settings.neighbours]]


def compute_paper_divergences(user: Floats, speakers: Sequence[Floats], *, seed: int = 0) -> Tensor:
    """Return KL(speaker, user) for each speaker, between GMMs fitted in the user's own PCA space."""
    pca = PCA(min(DIMENSIONS, len(user) - 1), svd_solver="full").fit(user)
    floor = _VARIANCE_FLOOR * max(float(pca.explained_variance_.mean()), 1e-6)

    def fit_gmm(rows: Floats) -> DiagonalGmm:
        components = min(COMPONENTS, len(rows))
        model = GaussianMixture(components, covariance_type="diag", reg_covar=floor, random_state=seed)
        model.fit(pca.transform(rows).astype(np.float64))
        return DiagonalGmm(*(part.astype(np.float32) for part in (model.weights_, model.means_, model.covariances_)))

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimate_kl_divergences([fit_gmm(rows) for rows in speakers], [fit_gmm(user)], seed=seed)[0]


def estimate_kl_divergences(
    speakers: Sequence[DiagonalGmm], users: Sequence[DiagonalGmm], *, sample_count: int = SAMPLE_COUNT, seed: int = 0
) -> Tensor:
    """Estimate KL(speaker, user) by Monte Carlo. The result has shape (users, speakers)."""
    generator, cpu = torch.Generator().manual_seed(seed), torch.device("cpu")
    targets = stack_gmms(users, cpu)

    def estimate(source: GmmBatch) -> Tensor:
        components = torch.multinomial(source.weights[0], sample_count, replacement=True, generator=generator)
        means, variances = source.means[0, components], source.variances[0, components]
        points = means + variances.sqrt() * torch.randn(means.shape, generator=generator)
        return (source.compute_log_density(points) - targets.compute_log_density(points)).mean(1)

    return torch.stack([estimate(stack_gmms([speaker], cpu)) for speaker in speakers], 1)
