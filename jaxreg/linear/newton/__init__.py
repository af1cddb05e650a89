"""The host solver for any family, penalty and design: proximal Newton steps on a block of λ."""
