"""The mean negative log-likelihood of small classifiers, whose parameters are pytrees."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, PyTree, static


class Classifier(Part):
    inputs: Number
    """One example a row."""
    labels: Number
    classes: int = static(default=10)

    def logits(self, theta: PyTree) -> Array:
        raise NotImplementedError

    def __call__(self, theta: PyTree) -> Array:
        logits = self.logits(theta)
        chosen = jnp.sum(logits * jax.nn.one_hot(self.labels, self.classes, dtype=jnp.result_type(logits)), axis=1)
        return jnp.mean(jax.nn.logsumexp(logits, axis=1) - chosen)

    def _dense(self, layer: PyTree, inputs: Array) -> Array:
        return inputs @ layer["weights"] + layer["bias"][None]

    def check(self) -> None:
        self.require("inputs", lambda v: v.ndim == 2 and np.isfinite(v), "a finite matrix with one example a row")
        wanted = f"one integer from 0 to {self.classes - 1} for each example"
        self.require("labels", lambda v: v.shape == self.inputs.shape[:1] and np.isin(v, range(self.classes)), wanted)


class SoftmaxRegression(Classifier):
    """A linear model. θ is {"weights": (features, classes), "bias": (classes,)}.

    >>> loss = js.SoftmaxRegression(np.eye(2), np.array([0, 1]), classes=2)
    >>> round(float(loss(loss.start())), 4)
    0.6931
    """

    def start(self) -> PyTree:
        """Zeros."""
        return {"weights": np.zeros((self.inputs.shape[1], self.classes)), "bias": np.zeros(self.classes)}

    def logits(self, theta: PyTree) -> Array:
        return self._dense(theta, self.inputs)


class MLP(Classifier):
    """A perceptron with tanh layers. θ is a list of {"weights", "bias"}. Pass `start` itself as `theta0`.

    >>> loss = js.MLP(np.eye(2), np.array([0, 1]), classes=2, hidden=(3,))
    >>> js.simulate(js.AlphaRay(1.0), loss, loss.start, runs=2, steps=1)["theta"].shape
    (2, 17)
    """

    hidden: tuple[int, ...] = static(default=(16,))

    def start(self, key: Array) -> PyTree:
        """Weights of variance 1/fan-in."""
        shapes = list(itertools.pairwise([self.inputs.shape[1], *map(int, self.hidden), self.classes]))
        return [
            {"weights": jax.random.normal(own_key, shape) / shape[0] ** 0.5, "bias": jnp.zeros(shape[1])}
            for own_key, shape in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
        ]

    def logits(self, theta: PyTree) -> Array:
        activity = self.inputs
        for layer in theta[:-1]:
            activity = jnp.tanh(self._dense(layer, activity))
        return self._dense(theta[-1], activity)
