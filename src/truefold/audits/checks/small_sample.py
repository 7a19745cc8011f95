"""The sample is too small for a precise score.

What it finds: a score that is based on few rows, few groups or few rows of one class.

Why it inflates the score: the score is not necessarily biased, but sampling error affects it as much as
the model does, and the best of several noisy scores tends to be reported. With fewer than 20 groups, the
confidence interval is also less reliable.

How to fix: report the confidence interval with the score, use cross-validation instead of a single holdout
set, and collect more of the rows, groups or class that are scarce.
"""
