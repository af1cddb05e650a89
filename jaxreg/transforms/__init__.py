"""Penalties as Optax gradient transformations."""

from jaxreg.transforms.feedback import ProximalState, proximal
from jaxreg.transforms.links import PenaltyState, add_penalty, apply_prox

__all__ = ["PenaltyState", "ProximalState", "add_penalty", "apply_prox", "proximal"]
