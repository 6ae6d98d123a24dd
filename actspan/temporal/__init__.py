"""Time, segments and samples, in NumPy."""
