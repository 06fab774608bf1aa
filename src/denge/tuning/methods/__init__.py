"""The further methods that `tune` can search, one a file."""
