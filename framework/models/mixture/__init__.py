"""The mixture of operator experts (iMOOE), with a thin adapter for each family."""
