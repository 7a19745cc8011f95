"""Faster reimplementations of algorithms in scikit-learn, SciPy and libsvm that give the same results."""
