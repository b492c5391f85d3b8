"""The same server and devices as a Flower app. docs/deploying.md shows how to run it."""
