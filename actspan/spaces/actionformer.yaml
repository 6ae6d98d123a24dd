train.lr: {low: 2e-4, high: 4e-3, log: true}
model.window: [9, 19, 37]
model.drop_path: {low: 0, high: 0.3}
