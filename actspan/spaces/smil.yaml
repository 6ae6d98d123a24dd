train.lr: {low: 3e-5, high: 1e-3, log: true}
loss.lambda_sparsity: {low: 0.05, high: 1.6, log: true}
