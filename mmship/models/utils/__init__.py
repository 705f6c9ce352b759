"""Box overlaps and weight initializers."""
