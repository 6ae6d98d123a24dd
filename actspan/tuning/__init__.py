"""Hyper-parameter searches: Optuna suggests, ASHA stops, and Ray Tune runs the trials."""
