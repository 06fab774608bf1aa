"""The command line: one thin command per file. Commands import their heavy parts when they run."""
