"""The STMS appearance model, shared by `sot` and `mot`."""
