"""The Python function under each command."""
