"""From a checkpoint or a foreign model to a bundle, its INT8 graph and its engines."""
