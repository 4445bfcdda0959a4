"""What all kinds of window share: the contracts, the reductions and their derivatives."""
