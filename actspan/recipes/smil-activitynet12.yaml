# CO2-Net's published settings for ActivityNet-1.2.
method: smil
data: {train: training, validation: null, test: validation, min_train_snippets: 11}
model: {width: null, attention_width: 512, smoothing_snippets: 13}
augment: {sampled_snippets: 60}
loss: {top_k_divisor: 5, lambda_sparsity: 0.8}
train: {epochs: 46, batch_size: 10, lr: 3e-5, weight_decay: 5e-4}  # about 22,000 steps
evaluate: {tiou: "0.5:0.95:0.05"}
