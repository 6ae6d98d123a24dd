# P-MIL's paper gives one set of hyper-parameters for all its data, and no length for ActivityNet:
# the epochs here are ours, and untested.
method: pmil
smil: {base: smil-activitynet12}
data: {train: training, validation: null, test: validation, min_train_snippets: 11}
model: {width: null}
decode: {fuse: false}
train: {epochs: 46, batch_size: 10, lr: 5e-5, weight_decay: 1e-3}
evaluate: {tiou: "0.5:0.95:0.05"}
