"""Variational quantum circuits, measured with a few shots. States are simulated exactly."""

import functools

import numpy as np
import scipy.linalg
import scipy.optimize
from suite import Problem


def _spins(qubits):
    return 1 - 2 * (np.arange(2**qubits)[:, None] >> np.arange(qubits) & 1)


def _hadamard(qubits):
    return scipy.linalg.hadamard(2**qubits) / 2 ** (qubits / 2)


def _circuit(family, x0, shots, settings, lowest, **more):
    """`settings(x)` lists, for each basis that is measured, the outcomes' amplitudes and energies."""

    def energy(x):
        return sum(abs(amplitudes) ** 2 @ energies for amplitudes, energies in settings(x))

    def measure(xp, x, rng):
        counts = [(rng.multinomial(shots, abs(a) ** 2 * (1 - 1e-12)), energies) for a, energies in settings(x)]
        return sum(count @ energies for count, energies in counts) / shots

    def gap(x):
        return energy(x) - lowest(energy)

    return Problem("circuits", family, x0=x0, budget=2_000, measure=measure, gap=gap, sigma0=0.5, floor=1e-4, **more)


def vqe(qubits, layers, shots, instance):
    """The transverse-field Ising chain, with layers of Y rotations between controlled-Z gates."""
    spins, hadamard = _spins(qubits), _hadamard(qubits)
    coupling, field = -(spins[:, 1:] * spins[:, :-1]).sum(1), -spins.sum(1)
    entangler = (-1) ** ((spins[:, 1:] < 0) & (spins[:, :-1] < 0)).sum(1)
    y_basis = functools.reduce(np.kron, [np.array([[1, 1], [1j, -1j]]) / 2**0.5] * qubits)
    ground = np.linalg.eigvalsh(np.diag(coupling) + hadamard @ np.diag(field) @ hadamard)[0]

    def settings(x):
        state = np.eye(2**qubits)[0]
        for angles in np.split(x, layers, -1):
            state = ((state * entangler) @ y_basis.conj() * np.exp(-0.5j * angles @ spins.T)) @ y_basis.T
        return [(state, coupling), (state @ hadamard, field)]

    x0 = np.random.default_rng(instance).uniform(-np.pi, np.pi, qubits * layers)
    return _circuit("VQE", x0, shots, settings, lambda energy: ground, is_held_out=False, variant=f"{shots}-{instance}")


def qaoa(qubits, layers, shots, instance):
    """The largest cut of a ring with random chords. The minimum is the lowest that BFGS finds from 30 starts."""
    rng, spins, hadamard = np.random.default_rng(instance), _spins(qubits), _hadamard(qubits)
    edges = [(i, (i + 1) % qubits) for i in range(qubits)] + rng.permutation(qubits).reshape(-1, 2).tolist()
    cost = -sum(spins[:, i] != spins[:, j] for i, j in edges)
    found = []

    def settings(x):
        state = hadamard[0]
        for layer in range(layers):
            state = state * np.exp(-1j * x[..., layer, None] * cost)
            state = (state @ hadamard * np.exp(-1j * x[..., layers + layer, None] * spins.sum(1))) @ hadamard
        return [(state, cost)]

    def lowest(energy):
        if not found:
            starts = np.random.default_rng(0).uniform(-1, 1, (30, 2 * layers))
            found.extend(scipy.optimize.minimize(energy, start, tol=1e-3).fun for start in starts)
        return min(found)

    x0 = rng.uniform(0, 1, 2 * layers)
    return _circuit("QAOA", x0, shots, settings, lowest, is_held_out=False, variant=f"{shots}-{instance}")


def circuit_problems(instances=range(4)):
    sizes = [(vqe, 5, 2), (vqe, 5, 4), (qaoa, 6, 2), (qaoa, 6, 3)]
    return [make(q, layers, shots, i) for make, q, layers in sizes for shots in (100, 1_000) for i in instances]
