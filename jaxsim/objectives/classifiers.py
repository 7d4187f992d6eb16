"""The losses of small classifiers, whose parameters are pytrees."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsim.parts.base import Number, Part, PyTree, static


class Classifier(Part):
    """The mean negative log-likelihood of some examples' labels. A subclass writes `logits`."""

    inputs: Number
    labels: Number
    classes: int = static(default=10)

    def logits(self, theta: PyTree) -> Array:
        """Score the examples.

        Args:
            theta: The model's parameters.

        Returns:
            A row for each example, with a score for each class. The highest is the model's prediction.
        """
        raise NotImplementedError

    def __call__(self, theta: PyTree) -> Array:
        logits = self.logits(theta)
        is_label = jax.nn.one_hot(self.labels, self.classes, dtype=jnp.result_type(logits))
        label_logits = jnp.sum(logits * is_label, axis=1)
        return jnp.mean(jax.nn.logsumexp(logits, axis=1) - label_logits)

    def check(self) -> None:
        def are_labels(labels: np.ndarray) -> bool:
            return labels.shape == self.inputs.shape[:1] and bool(np.isin(labels, range(self.classes)).all())

        self.require("inputs", lambda v: v.ndim == 2 and np.isfinite(v), "a finite matrix with one example a row")
        self.require("labels", are_labels, f"one integer from 0 to {self.classes - 1} for each example")


class SoftmaxRegression(Classifier):
    """The loss of a linear classifier: the mean, over examples x with labels y, of

        −log softmax(x·weights + bias)_y

    θ is a dict, with `weights` of shape (features, classes) and `bias` of shape (classes,).

    Args:
        inputs: A matrix with one example a row, such as the images of `load_digits`.
        labels: Each example's class, from 0.
        classes: The number of classes.

    Example:
        >>> import numpy as np
        >>> import jaxsim as js
        >>> loss = js.SoftmaxRegression(np.eye(2), np.array([0, 1]), classes=2)
        >>> round(float(loss(loss.start())), 4)  # log 2
        0.6931
    """

    def start(self) -> PyTree:
        """Make a `theta0`.

        Returns:
            Zeros, at which all classes are equally likely.
        """
        features = self.inputs.shape[1]
        return {"weights": np.zeros((features, self.classes)), "bias": np.zeros(self.classes)}

    def logits(self, theta: PyTree) -> Array:
        return _dense(theta, self.inputs)


class MLP(Classifier):
    """The loss of a multilayer perceptron: that of `SoftmaxRegression`, after hidden layers of the form

        x ← tanh(x·weights + bias)

    θ is a list with one dict of `weights` and `bias` for each layer.

    Args:
        inputs: A matrix with one example a row, such as the images of `load_digits`.
        labels: Each example's class, from 0.
        classes: The number of classes.
        hidden: The width of each hidden layer.

    Example:
        >>> import numpy as np
        >>> import jaxsim as js
        >>> loss = js.MLP(np.eye(2), np.array([0, 1]), classes=2, hidden=(3,))
        >>> js.simulate(js.AlphaRay(1.0), loss, loss.start, runs=2, steps=1)["theta"].shape
        (2, 17)
    """

    hidden: tuple[int, ...] = static(default=(16,))

    def start(self, key: Array) -> PyTree:
        """Draw a `theta0`. Pass this method itself to `simulate`, and each run draws its own.

        Args:
            key: A random key.

        Returns:
            Layers with no bias, and with normal weights whose variance is 1 over the layer's number of inputs.
        """
        widths = [self.inputs.shape[1], *map(int, self.hidden), self.classes]
        keys = jax.random.split(key, len(widths) - 1)
        layers = []
        for own_key, (fan_in, fan_out) in zip(keys, itertools.pairwise(widths), strict=True):
            weights = jax.random.normal(own_key, (fan_in, fan_out)) / fan_in**0.5
            layers.append({"weights": weights, "bias": jnp.zeros(fan_out)})
        return layers

    def logits(self, theta: PyTree) -> Array:
        *hidden_layers, last_layer = theta
        activity = self.inputs
        for layer in hidden_layers:
            activity = jnp.tanh(_dense(layer, activity))
        return _dense(last_layer, activity)


def _dense(layer: PyTree, inputs: Array) -> Array:
    return inputs @ layer["weights"] + layer["bias"][None]
