"""Networks, losses and decoders. They know nothing of clusters, tracking or URLs."""
