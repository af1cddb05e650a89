"""L1, L2 and their mix."""

import abc
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.checks import Scalar, scalar
from jaxreg.penalties.base import Atom, Penalty
from jaxreg.prox.elementwise import magnitude
from jaxreg.trees import Leaves, PerLeaf, widen


class Elastic(Atom):
    """The family's prox is `Block.prox`, which merges all its terms on a leaf."""

    lam: Scalar
    weights: PerLeaf | None

    is_separable = True

    @abc.abstractmethod
    def shares(self) -> tuple[Scalar | None, Scalar | None]:
        """The parts of `lam` that go to |w| and to w² / 2, or None."""

    def elastic_parts(self, leaves: Leaves) -> tuple[Leaves, Leaves]:
        def factors(share: Any) -> Leaves:
            if share is None:
                return {}
            strength = self.lam * share
            if self.weights is None:
                return dict.fromkeys(leaves, strength)
            return {path: strength * self.weights.like(path, leaf) for path, leaf in leaves.items()}

        l1_share, l2_share = self.shares()
        return factors(l1_share), factors(l2_share)

    def evaluate(self, leaves: Leaves) -> jax.Array:
        l1, l2 = self.elastic_parts(leaves)
        linear = [jnp.sum(l1[path] * magnitude(widen(leaves[path]))) for path in l1]
        quadratic = [jnp.sum(l2[path] * widen(leaves[path]) ** 2) / 2 for path in l2]
        return jnp.asarray(sum(linear + quadratic))


class L1(Elastic):
    name = "l1"

    def shares(self) -> tuple[float, None]:
        return 1.0, None


class L2(Elastic):
    name = "l2"

    def shares(self) -> tuple[None, float]:
        return None, 1.0


class ElasticNet(Elastic):
    l1_ratio: Scalar

    name = "elastic_net"

    def shares(self) -> tuple[Scalar, Scalar]:
        return self.l1_ratio, 1 - self.l1_ratio


def parse_weights(weights: Any) -> PerLeaf | None:
    return None if weights is None else PerLeaf.parse("weights", weights)


def l1(lam: Scalar = 1.0, weights: Any = None) -> Penalty:
    """The lasso penalty, lam · Σ v_j |w_j|. Its prox gives exact zeros.

    The `weights` v are an array that broadcasts to each leaf, or a tree like the parameters.
    A weight of 0 leaves its coordinate unpenalised.

    >>> l1(0.5).prox(jnp.array([2.0, -0.25]))
    Array([1.5, 0. ], dtype=float32)
    """
    return L1(scalar("lam", lam), parse_weights(weights))


def l2(lam: Scalar = 1.0, weights: Any = None) -> Penalty:
    """The ridge penalty, lam / 2 · Σ v_j w_j², with `weights` v as in `l1`.

    Its gradient is coupled weight decay. Added before Adam, that is not AdamW.

    >>> l2(1.0).prox(jnp.array([2.0, -0.5]))
    Array([ 1.  , -0.25], dtype=float32)
    """
    return L2(scalar("lam", lam), parse_weights(weights))


def elastic_net(lam: Scalar = 1.0, l1_ratio: Scalar = 0.5, weights: Any = None) -> Penalty:
    """`l1(lam · l1_ratio) + l2(lam · (1 − l1_ratio))`, as in scikit-learn, with shared `weights`.

    >>> elastic_net(2.0, l1_ratio=0.5).prox(jnp.array([3.0, -0.5]))
    Array([1., 0.], dtype=float32)
    """
    ratio = scalar("l1_ratio", l1_ratio, high=1)
    return ElasticNet(scalar("lam", lam), parse_weights(weights), ratio)
