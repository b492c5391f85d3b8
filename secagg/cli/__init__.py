"""The `secagg` command. Nothing here is for import."""
