"""What was popular at each time, from counts of clicks and views: exact ones, or noisy sums."""
