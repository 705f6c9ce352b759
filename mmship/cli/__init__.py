"""The mmship command: arguments, messages and exit codes."""
