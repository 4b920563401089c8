"""The linear SVM and the two schemes that adapt it (section 2.2). An SVM is a weight vector with the bias last."""

from collections.abc import Callable
from typing import Final

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC

from cloud_trainer.metrics import Float64Array
from edge_sdk.types import Floats

# The paper gives no hyperparameters. These were selected on transfer between CREMA-D and EmoDB, in both directions.
COST: Final = 0.01
ADAPTIVE_COST: Final = 0.03
ONLINE_LEARNING_RATE: Final = 0.003
ONLINE_EPOCHS: Final = 5
SVM_HYPERPARAMETERS: Final = COST, ADAPTIVE_COST, ONLINE_LEARNING_RATE, ONLINE_EPOCHS

_MAX_ITERATIONS: Final = 100
_TOLERANCE: Final = 1e-9


def predict_classes(weights: Float64Array, features: Floats) -> Float64Array:
    classes: Float64Array = np.where(features @ weights[:-1] + weights[-1] > 0, 1.0, -1.0)
    return classes


def fit_linear_svm(features: Floats, classes: Float64Array) -> Float64Array:
    svm = SVC(kernel="linear", C=COST).fit(features, classes)
    return np.append(svm.coef_, svm.intercept_)


def fit_adaptive_svm(
    source_weights: Float64Array, features: Floats, classes: Float64Array, *, cost: float = ADAPTIVE_COST
) -> Float64Array:
    """Minimize |w - source|² / 2 + cost * (sum of hinge losses) (Yang, Yan and Hauptmann, 2007).

    The dual is that of an SVM with a separate required margin for each sample, which LIBSVM does not support.
    """
    signed_features = np.column_stack([features, np.ones(len(classes))]) * classes[:, None]
    weights: Float64Array = (
        source_weights + _solve_dual(signed_features, 1 - signed_features @ source_weights, cost) @ signed_features
    )
    return weights


def fit_online_svm(
    source_weights: Float64Array,
    features: Floats,
    classes: Float64Array,
    *,
    learning_rate: float = ONLINE_LEARNING_RATE,
) -> Float64Array:
    """Continue training from `source_weights` with stochastic subgradient descent on the SVM objective."""
    svm = SGDClassifier(learning_rate="constant", eta0=learning_rate, max_iter=ONLINE_EPOCHS, tol=None, random_state=0)
    if len(set(classes.tolist())) < 2:  # scikit-learn requires two classes: add a sample of weight 0
        features, classes = np.vstack([features, features[0]]), np.append(classes, -classes[0])
        sample_weights = np.append(np.ones(len(classes) - 1), 0)
    else:
        sample_weights = None
    svm.fit(
        features.astype(np.float64), classes, source_weights[:-1].copy(), source_weights[-1:].copy(), sample_weights
    )
    return np.append(svm.coef_, svm.intercept_)


ADAPTATION_SCHEMES: Final[dict[str, Callable[[Float64Array, Floats, Float64Array], Float64Array]]] = {
    "adaptive": fit_adaptive_svm,
    "online": fit_online_svm,
}


def _solve_dual(signed_features: Float64Array, margins: Float64Array, cost: float) -> Float64Array:
    """Minimize |alphas @ signed_features|² / 2 - alphas @ margins for 0 <= alphas <= cost, by interior points.

    Woodbury's identity makes each Newton step linear in the number of turns.
    """
    bound_signs = np.array([[1.0], [-1.0]])
    slacks = np.full((2, len(margins)), cost / 2)  # row 0 is alphas, row 1 is cost - alphas
    multipliers = np.ones_like(slacks)
    infeasibility, step_length = 1.0, 0.0
    for _ in range(_MAX_ITERATIONS):
        duality_gap = np.mean(slacks * multipliers)
        if max(duality_gap / cost, infeasibility) < _TOLERANCE:
            break
        barrier_terms = duality_gap * max((1 - step_length) ** 2, 0.05) / slacks
        residual = margins - signed_features @ (slacks[0] @ signed_features) + barrier_terms[0] - barrier_terms[1]
        scale = 1 / (multipliers / slacks).sum(axis=0)
        scaled = signed_features * scale[:, None]
        step = scale * residual - scaled @ np.linalg.solve(
            np.eye(signed_features.shape[1]) + signed_features.T @ scaled, residual @ scaled
        )
        slack_step = bound_signs * step
        multiplier_step = barrier_terms - multipliers - multipliers / slacks * slack_step
        step_length = 1 / max(1.0, -1.01 * min((slack_step / slacks).min(), (multiplier_step / multipliers).min()))
        slacks, multipliers, infeasibility = (
            slacks + step_length * slack_step,
            multipliers + step_length * multiplier_step,
            infeasibility * (1 - step_length),
        )
    alphas: Float64Array = slacks[0]
    return alphas
