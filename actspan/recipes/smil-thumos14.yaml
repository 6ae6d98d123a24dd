# CO2-Net's published settings for THUMOS14 with I3D features.
method: smil
data: {train: validation, validation: null, test: test}
model: {width: null, attention_width: 512}
augment: {sampled_snippets: 500}
loss: {top_k_divisor: 7, lambda_sparsity: 0.8}
train: {epochs: 250, batch_size: 10, lr: 5e-5, weight_decay: 1e-3}  # 5,000 steps
evaluate: {protocol: thumos14-weak, tiou: "0.1:0.7"}
