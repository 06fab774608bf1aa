"""The playground: build a network, check it, train it, fix it."""
