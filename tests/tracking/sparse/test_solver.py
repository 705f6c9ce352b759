import clarabel
import numpy as np
import pytest
from scipy import sparse

from mmship.tracking.sparse.solver import solve_joint_sparse_codes

VIEW_COUNT, TEMPLATE_COUNT, CANDIDATE_COUNT, LENGTH = 2, 3, 4, 6
ATOM_COUNT = TEMPLATE_COUNT + LENGTH
PROBLEMS = [(0, 0.01, 0.01), (1, 0.3, 0.2), (2, 0.6, 0.35), (3, 0.2, 0.15), (4, 0.1, 0.5)]


def make_problem(seed):
    rng = np.random.default_rng(seed)
    templates, x = (
        rng.normal(size=(VIEW_COUNT, count, LENGTH)) for count in (TEMPLATE_COUNT, CANDIDATE_COUNT)
    )
    templates, x = (a / np.linalg.norm(a, axis=2, keepdims=True) for a in (templates, x))
    dictionary = np.concatenate([templates, np.tile(np.eye(LENGTH), (VIEW_COUNT, 1, 1))], axis=1)
    return templates, x, dictionary


def compute_objective(dictionary, x, p, q, l1, l2):
    data_term = (((p + q) @ dictionary - x) ** 2).sum() / 2
    return (
        data_term + l1 * np.linalg.norm(p, axis=(0, 1)).sum() + l2 * np.linalg.norm(q, axis=2).sum()
    )


@pytest.mark.parametrize(("seed", "l1", "l2"), PROBLEMS)
def test_solution_satisfies_optimality_conditions(seed, l1, l2):
    templates, x, dictionary = make_problem(seed)
    p, q = solve_joint_sparse_codes(templates, x, l1=l1, l2=l2, iterations=20_000, tolerance=0)
    gradient = ((p + q) @ dictionary - x) @ dictionary.mT
    for groups, gradients, weight in (
        (p.reshape(-1, ATOM_COUNT).T, gradient.reshape(-1, ATOM_COUNT).T, l1),
        (q.reshape(-1, ATOM_COUNT), gradient.reshape(-1, ATOM_COUNT), l2),
    ):
        for group, group_gradient in zip(groups, gradients, strict=True):
            if group.any():
                np.testing.assert_allclose(
                    -group_gradient, weight * group / np.linalg.norm(group), atol=1e-5
                )
            else:
                assert np.linalg.norm(group_gradient) <= weight + 1e-5


def solve_cone_program(dictionary, x, l1, l2):
    """Solve the same problem as a second-order cone program."""
    size = VIEW_COUNT * CANDIDATE_COUNT * ATOM_COUNT
    indices = np.arange(size).reshape(-1, ATOM_COUNT)
    groups = [*indices.T, *(indices + size)]
    mixing = sparse.block_diag([view.T for view in dictionary for _ in range(CANDIDATE_COUNT)])
    design = sparse.hstack([mixing, mixing, sparse.csc_matrix((x.size, len(groups)))])
    linear = -(design.T @ x.ravel())
    linear[2 * size :] = [l1] * ATOM_COUNT + [l2] * len(indices)
    rows = np.concatenate([[2 * size + index, *group] for index, group in enumerate(groups)])
    cones = [clarabel.SecondOrderConeT(1 + len(group)) for group in groups]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    quadratic, bounds = sparse.triu(design.T @ design), -sparse.eye(len(linear)).tocsr()[rows]
    solver = clarabel.DefaultSolver(
        quadratic.tocsc(), linear, bounds.tocsc(), np.zeros(len(rows)), cones, settings
    )
    return np.reshape(solver.solve().x[: 2 * size], (2, VIEW_COUNT, CANDIDATE_COUNT, ATOM_COUNT))


@pytest.mark.parametrize(("seed", "l1", "l2"), PROBLEMS)
def test_solution_matches_interior_point_solver(seed, l1, l2):
    templates, x, dictionary = make_problem(seed)
    actual = solve_joint_sparse_codes(templates, x, l1=l1, l2=l2, iterations=20_000, tolerance=0)
    expected = solve_cone_program(dictionary, x, l1, l2)
    values = [
        compute_objective(dictionary, x, *solution, l1, l2) for solution in (actual, expected)
    ]
    assert values[0] == pytest.approx(values[1], rel=1e-5)
    np.testing.assert_allclose(sum(actual) @ dictionary, sum(expected) @ dictionary, atol=1e-3)
    early = solve_joint_sparse_codes(
        templates.astype(np.float32), x.astype(np.float32), l1=l1, l2=l2
    )
    assert compute_objective(dictionary, x, *early, l1, l2) < 1.05 * values[1]
