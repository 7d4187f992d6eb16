"""Seeded random JAX functions, with control flow, indexing, gradients, integers and booleans.

A program is drawn as a tree, and can then be called any number of times. Its values stay of order one.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

D = 3
_RNG = np.random.default_rng(0)
VECTOR, MATRIX, TABLE = _RNG.normal(size=D), _RNG.normal(size=(D, D)), _RNG.normal(size=(50, D))
FLAGS = _RNG.random((D, D)) < 0.5


def _newton_root(s):
    target = 1 + s**2
    return lax.while_loop(lambda r: abs(r * r - target) > 1e-9 * target, lambda r: (r + target / r) / 2, target)


def _solve(m, v):
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(m @ m.T + jnp.eye(D)), v)


def _oscillator(v, s):
    def advance(y, force):
        change = jnp.array([y[1], force - jnp.sin(y[0]), s * y[::-1][0] * y[:2].sum()])
        return jnp.where(y > -2, jnp.tanh(y + change / 2), 0.5), y[0] * y[::2]

    last, rows = lax.scan(advance, v, v)
    return last + rows.sum(1)


def _random_walk(key, s):
    def split_each_time(held, own_key):
        key, total = held
        key, draw = jax.random.split(key)
        return (key, jnp.tanh(total + jax.random.normal(draw))), total + jax.random.exponential(own_key)

    def fold_each_time(number, total):
        return total / 2 + jax.random.uniform(jax.random.fold_in(key, number))

    (key, total), rows = lax.scan(split_each_time, (key, s), jax.random.split(key, D), reverse=True)
    return rows + lax.fori_loop(0, 4, fold_each_time, total)


# By kind of result: the kinds of the arguments, and the operation. s, v, m: float scalar, vector and matrix;
# i: an index; b: a flag; B: a vector of flags; k: a key; f: a function from a vector to a scalar.
RULES = {
    "s": [
        ("ss", jnp.add),
        ("ss", jnp.multiply),
        ("ss", jnp.maximum),
        ("s", lambda s: s**2 + s),
        ("s", jax.grad(lambda s: s**2 + s)),
        ("s", lambda s: jnp.sin(3 * s)),
        ("s", lambda s: jnp.log(1 + s**2) - jnp.log1p(abs(s))),
        ("ss", lambda a, b: (1.5 + jnp.cos(a)) ** jnp.tanh(b)),
        ("s", lambda s: _newton_root(lax.stop_gradient(s))),
        ("v", jnp.sum),
        ("v", jnp.prod),
        ("v", jax.nn.logsumexp),
        ("m", jnp.trace),
        ("m", jnp.min),
        ("vv", jnp.dot),
        ("vi", lambda v, i: v[i]),
        ("mii", lambda m, i, j: m[i, j]),
        ("bss", jnp.where),
        ("bffv", lambda b, f, g, v: lax.cond(b, f, g, v)),
        ("bfvs", lambda b, f, v, s: lax.cond(b, lambda s: f(v) * s, lambda s: s, s)),
        ("ifvs", lambda i, f, v, s: lax.switch(i, [lambda: s, lambda: f(v), lambda: -jnp.cos(s)])),
        ("i", lambda i: jnp.floor(2.0 ** i.astype(float)) / 4),
        ("B", lambda flags: flags.sum() / 2),
        ("k", jax.random.normal),
        ("kv", lambda key, v: jnp.asarray(TABLE)[jax.random.randint(key, (4,), 0, len(TABLE))].mean(0) @ v),
    ],
    "v": [
        ("vv", jnp.subtract),
        ("vs", lambda v, s: v * jnp.tanh(s)),
        ("s", lambda s: jnp.full(D, s)),
        ("sss", lambda *s: jnp.stack(s)),
        ("v", jnp.cos),
        ("v", jnp.cumsum),
        ("v", jnp.sort),
        ("v", lambda v: jnp.concatenate([v[::-1][:1], v[1:]])),
        ("vi", jnp.roll),
        ("vis", lambda v, i, s: v.at[i].add(s)),
        ("vs", lambda v, s: jnp.clip(v, -abs(s), 1)),
        ("mv", jnp.matmul),
        ("vm", jnp.matmul),
        ("mv", _solve),
        ("mi", lambda m, i: m[:, i]),
        ("Bvv", jnp.where),
        ("fv", lambda f, v: jnp.tanh(jax.grad(f)(v))),
        ("fv", lambda f, v: lax.scan(lambda c, x: (jnp.tanh(c + f(v * x)), c), f(v), v)[1]),
        ("iv", lambda i, v: lax.fori_loop(0, i, lambda j, v: jnp.sin(v + j), lax.stop_gradient(v))),
        ("k", lambda key: jax.random.uniform(key, (D,))),
        ("vs", _oscillator),
        ("ks", _random_walk),
    ],
    "m": [
        ("vv", jnp.outer),
        ("v", jnp.diag),
        ("m", jnp.transpose),
        ("mm", lambda a, b: jnp.tanh(a @ b)),
        ("mv", lambda m, v: m * v[None]),
        ("BB", lambda a, b: jnp.outer(a, b).astype(float)),
    ],
    "i": [
        ("v", jnp.argmax),
        ("ii", lambda i, j: (i * 2 + j) % D),
        ("i", lambda i: (i ^ 1) // 2),
        ("s", lambda s: jnp.floor(7.3 * jnp.tanh(s) + 0.21).astype(int) % D),
        ("bi", lambda b, i: jnp.where(b, i, 0)),
        ("B", lambda flags: (flags.astype(int) @ np.arange(D)) % D),
    ],
    "b": [("s", lambda s: s > 0.123), ("ii", jnp.equal), ("bb", jnp.logical_xor), ("B", jnp.any), ("B", jnp.all)],
    "B": [
        ("v", lambda v: v < 0.234),
        ("B", lambda flags: FLAGS @ flags),
        ("Bb", jnp.logical_or),
        ("i", lambda i: jnp.arange(D) <= i),
    ],
    "k": [("ki", jax.random.fold_in), ("k", lambda key: jax.random.split(key)[1])],
}
# x differs between runs, a between the points of a sweep and n between steps. The rest is constant.
LEAVES = {
    "s": [lambda e: e["x"][0], lambda e: e["x"][2], lambda e: e["a"], lambda e: jnp.asarray(0.7)],
    "v": [lambda e: e["x"], lambda e: e["x"], lambda e: e["a"] * jnp.asarray(VECTOR), lambda e: jnp.asarray(VECTOR)],
    "m": [lambda e: jnp.asarray(MATRIX), lambda e: jnp.outer(e["x"], VECTOR)],
    "i": [lambda e: e["n"] % D, lambda e: jnp.argmin(e["x"]), lambda e: jnp.asarray(1)],
    "b": [lambda e: e["n"] % 2 == 0, lambda e: e["x"][1] > 0, lambda e: e["a"] > 1],
    "B": [lambda e: e["x"] > 0, lambda e: jnp.asarray(FLAGS[0])],
    "k": [lambda e: e["key"]],
}


def draw(rng, kind, depth):
    """A function from the dict of x, a, n and key to a value of this kind."""
    if kind == "f":
        body = draw(rng, "s", depth)
        return lambda env: lambda x: body(env | {"x": x})
    if depth <= 0 or rng.random() < 0.1:
        return LEAVES[kind][rng.integers(len(LEAVES[kind]))]
    kinds, operation = RULES[kind][rng.integers(len(RULES[kind]))]
    arguments = [draw(rng, each, depth - 1) for each in kinds]
    return lambda env: operation(*(argument(env) for argument in arguments))
