"""Users' files in, shards out, and the stream that reads the shards back."""
