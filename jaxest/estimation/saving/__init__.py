"""Results in files. docs/saving.md defines the format, which every later release must still read."""
