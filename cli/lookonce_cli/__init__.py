"""The `lookonce` command."""
