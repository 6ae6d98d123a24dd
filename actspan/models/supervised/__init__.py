"""ActionFormer and PETAL, which learn from segments."""
