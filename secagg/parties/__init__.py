"""What each party does under any driver: its settings, its payment, and its side of a round."""
