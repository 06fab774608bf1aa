"""The interactive lessons (`denge lab`) and the exercises (`denge exercise`). Not a Python API."""
