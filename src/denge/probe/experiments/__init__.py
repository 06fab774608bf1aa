"""One experiment a file. Each runs the model in the sandbox and returns measurements."""
