"""Key tables and migrations of the stored formats (docs/formats.md).

Every stored name is a string literal in this package, so renaming a field elsewhere cannot change a format.
"""
