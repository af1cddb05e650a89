"""The host solvers for the commonest model: a dense elastic net with one Gaussian response."""
