"""Rules for the number of components. Each makes a Choice from a source and its spectrum."""
