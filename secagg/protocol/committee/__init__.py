"""Committee rounds: any number of senders speak once, and a committee takes their masks out."""
