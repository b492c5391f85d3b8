"""What FedAvg is under any framework: an update, its mean, and the settings of both."""
