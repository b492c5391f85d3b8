"""Committee rounds that live in a database, so that any number of workers can serve them."""
