"""The joint sparse model of Chen et al. (Eq. 1-6), solved by accelerated proximal gradient.

    minimize  sum_k 1/2 ||C_k (P_k + Q_k) - X_k||^2 + l1 ||P||_{1,2} + l2 ||Q^T||_{1,2}

Each view's dictionary C_k is its n templates, then an identity that absorbs occlusion. P uses few
dictionary entries across all views and candidates. Q absorbs outliers: few (view, candidate) pairs.

Arrays here are the paper's transposed, so that each vector is contiguous: for M views, N
candidates and length d, templates are (M, n, d), X is (M, N, d), and P and Q are (M, N, n + d).
"""

import math

import numpy as np

from mmship.structures.bbox import Array
from mmship.utils.jit import jit_compile


def compute_lipschitz_constant(templates: Array) -> float:
    """The gradient's Lipschitz constant. It is doubled as P and Q both take the step."""
    return 2 * (1 + float(np.linalg.eigvalsh(templates @ templates.mT).max()))


def solve_joint_sparse_codes(
    templates: Array,
    candidates: Array,
    *,
    l1: float = 0.01,
    l2: float = 0.01,
    iterations: int = 100,
    tolerance: float = 1e-3,
    sigma: float | None = None,
) -> tuple[Array, Array]:
    """Return P and Q. Stop when the objective's relative change is below `tolerance`."""
    views, count, length = candidates.shape
    p, q, u, v, a, b = np.zeros((6, views, count, templates.shape[1] + length), candidates.dtype)
    sigma = sigma or compute_lipschitz_constant(templates)
    scalar_type = candidates.dtype.type
    previous = math.inf
    for m in range(1, iterations + 1):
        data_term, row_norms = _apply_gradient_step(
            templates, candidates, u, v, a, b, scalar_type(1 / sigma)
        )
        # Eq. 10, with beta_0 = 1 and beta_m = 2 / (m + 3).
        momentum = scalar_type(m / (m + 3) if m > 1 else 0)
        penalty = _apply_proximal_step(a, b, row_norms, p, q, u, v, l1, l2, sigma, momentum)
        objective = data_term + penalty
        # Momentum makes the objective oscillate, so test convergence over five iterations.
        if m % 5 == 0:
            if abs(previous - objective) < 5 * tolerance * objective:
                break
            previous = objective
    return p, q


@jit_compile
def _apply_gradient_step(
    templates: Array, x: Array, u: Array, v: Array, a: Array, b: Array, step: float
) -> tuple[float, Array]:
    """Set A = U - G / sigma and B = V - G / sigma. Return the data term and A's row norms."""
    n, length = templates.shape[1:]
    gradient = np.zeros(n + length, x.dtype)
    squares = np.zeros(n + length, x.dtype)
    residual = gradient[n:]  # The identity's part of the gradient is the residual itself.
    data_term = 0.0
    for k in range(x.shape[0]):
        for j in range(x.shape[1]):
            uj, vj, aj, bj, xj = u[k, j], v[k, j], a[k, j], b[k, j], x[k, j]
            u_identity, v_identity = uj[n:], vj[n:]
            for i in range(length):
                residual[i] = u_identity[i] + v_identity[i] - xj[i]
            for t in range(n):
                weight, template = uj[t] + vj[t], templates[k, t]
                for i in range(length):
                    residual[i] += weight * template[i]
            for t in range(n):
                gradient[t] = _compute_dot(templates[k, t], residual)
            data_term += _compute_dot(residual, residual) / 2
            for i in range(n + length):
                aj[i] = uj[i] - step * gradient[i]
            for i in range(n + length):
                bj[i] = vj[i] - step * gradient[i]
            for i in range(n + length):
                squares[i] += aj[i] * aj[i]
    return data_term, np.sqrt(squares)


@jit_compile
def _apply_proximal_step(
    a: Array,
    b: Array,
    row_norms: Array,
    p: Array,
    q: Array,
    u: Array,
    v: Array,
    l1: float,
    l2: float,
    sigma: float,
    momentum: float,
) -> float:
    """Apply the proximal step (Eq. 12-13) and extrapolation (Eq. 8-9). Return the penalty."""
    row_factors, column_factors = np.zeros_like(row_norms), np.zeros_like(row_norms)
    penalty = 0.0
    for i in range(len(row_norms)):
        shrunk_norm = max(row_norms[i] - l1 / sigma, 0.0)
        row_factors[i] = shrunk_norm / row_norms[i] if shrunk_norm else 0.0
        penalty += l1 * shrunk_norm
    for k in range(a.shape[0]):
        for j in range(a.shape[1]):
            column_norm = math.sqrt(_compute_dot(b[k, j], b[k, j]))
            shrunk_norm = max(column_norm - l2 / sigma, 0.0)
            column_factors[:] = shrunk_norm / column_norm if shrunk_norm else 0.0
            penalty += l2 * shrunk_norm
            _shrink_and_extrapolate(a[k, j], row_factors, p[k, j], u[k, j], momentum)
            _shrink_and_extrapolate(b[k, j], column_factors, q[k, j], v[k, j], momentum)
    return penalty


@jit_compile
def _shrink_and_extrapolate(
    updated: Array, factors: Array, previous: Array, extrapolated: Array, momentum: float
) -> None:
    for i in range(len(previous)):
        new = factors[i] * updated[i]
        extrapolated[i] = new + momentum * (new - previous[i])
        previous[i] = new


@jit_compile
def _compute_dot(a: Array, b: Array) -> float:
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
