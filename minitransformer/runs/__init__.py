"""A run's book-keeping around the loop of `training`: its request, plan, folder, log and best model."""
