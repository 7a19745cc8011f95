"""A holdout test set with sealed labels, and a ledger of every evaluation on it."""
