"""The `fastlle` command."""
