"""S-MIL and P-MIL, which learn from video-level labels.

In here, bounds are in whole snippets: snippet i covers [i, i + 1).
"""
