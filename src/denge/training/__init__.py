"""The one training loop, and the pieces around it: copies, optimisers, early stopping and decay groups."""
