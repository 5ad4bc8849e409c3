"""PLS-LSA."""
