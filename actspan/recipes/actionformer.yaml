# Width, depth, crop, batch, learning rate and schedule are sized from the data.
method: actionformer
model:
  standardise: true
