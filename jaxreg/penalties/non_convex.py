"""Penalties that select like L1 without shrinking large weights."""

import jax
import jax.numpy as jnp

from jaxreg import prox
from jaxreg.checks import Scalar, scalar
from jaxreg.penalties.base import Atom, Penalty
from jaxreg.prox.elementwise import magnitude, mcp_value, scad_value
from jaxreg.trees import Leaves, Path, widen


class L0(Atom):
    lam: Scalar

    name = "l0"
    is_convex = False
    is_separable = True

    def evaluate(self, leaves: Leaves) -> jax.Array:
        (leaf,) = leaves.values()
        return self.lam * jnp.sum(leaf != 0, dtype=widen(leaf).dtype)

    def leaf_prox(self, path: Path, leaf: jax.Array, step: jax.Array) -> jax.Array:
        return prox.hard_threshold(leaf, jnp.sqrt(2 * step * self.lam))


class Folded(Atom):
    """Starts from zero like `l1(lam)` and is flat from gamma · lam on."""

    lam: Scalar
    gamma: Scalar

    is_convex = False
    is_separable = True


class MCP(Folded):
    name = "mcp"

    def evaluate(self, leaves: Leaves) -> jax.Array:
        (leaf,) = leaves.values()
        return mcp_value(magnitude(widen(leaf)), self.lam, self.gamma).sum()

    def leaf_prox(self, path: Path, leaf: jax.Array, step: jax.Array) -> jax.Array:
        return prox.mcp(leaf, self.lam, self.gamma, step)


class SCAD(Folded):
    name = "scad"

    def evaluate(self, leaves: Leaves) -> jax.Array:
        (leaf,) = leaves.values()
        return scad_value(magnitude(widen(leaf)), self.lam, self.gamma).sum()

    def leaf_prox(self, path: Path, leaf: jax.Array, step: jax.Array) -> jax.Array:
        return prox.scad(leaf, self.lam, self.gamma, step)


def l0(lam: Scalar = 1.0) -> Penalty:
    """lam times the number of non-zero entries. Its prox is a hard threshold.

    >>> l0(0.5).prox(jnp.array([2.0, -0.75]))
    Array([2., 0.], dtype=float32)
    """
    return L0(scalar("lam", lam))


def mcp(lam: Scalar = 1.0, gamma: Scalar = 3.0) -> Penalty:
    """Zhang's minimax concave penalty: lam·|w| − w² / (2 gamma), constant beyond gamma · lam.

    >>> mcp(1.0).prox(jnp.array([0.5, 2.0, 4.0]))
    Array([0. , 1.5, 4. ], dtype=float32)
    """
    return MCP(scalar("lam", lam), scalar("gamma", gamma, low=1))


def scad(lam: Scalar = 1.0, gamma: Scalar = 3.7) -> Penalty:
    """Fan and Li's SCAD: slope lam up to |w| = lam, falling linearly to 0 at gamma · lam.

    >>> scad(1.0).prox(jnp.array([0.5, 1.5, 4.0]))
    Array([0. , 0.5, 4. ], dtype=float32)
    """
    return SCAD(scalar("lam", lam), scalar("gamma", gamma, low=2))
