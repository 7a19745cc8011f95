"""The test data has a different distribution from the training data.

What it finds: with --test, how well a classifier distinguishes the two tables (adversarial validation), and
which columns it uses. With --time, errors that increase over time.

Why it inflates the score: cross-validation estimates performance only on data from the same distribution
as the sample. No split of the sample can measure performance on another distribution.

How to fix: collect training rows that are representative of the data at prediction time, or drop the
columns that differ for a reason unrelated to the target. For drift over time, expect the most recent score
and retrain often.
"""
