"""The host solvers for the commonest model: the elastic net, on one Gaussian response and dense X."""
