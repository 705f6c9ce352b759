"""`mmship compare`."""
