"""Fields that are added to a view: given as arrays, or computed once by the workers."""
