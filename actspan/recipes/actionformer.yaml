# Width, depth, crop, batch, learning rate and schedule are sized from the data.
method: actionformer
model:
  standardise: true
  revive_offsets: true
decode: {sigma: 0.3, voting_tiou: 0.5}
