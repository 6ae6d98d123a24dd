# ActionFormer's published settings for ActivityNet-1.3. The model finds segments only: the published
# scores take their classes from an outside classifier, which `evaluate.class_scores` names.
method: actionformer
data: {train: training, validation: null, test: validation}
model:
  width: 256
  levels: 6
  window: 7
  global_top_level: true
  resize_to: 192
  position_encoding: true
  class_agnostic: true
augment: {crop_snippets: 192}
loss: {regression: diou, lambda_regression: 2, label_smoothing: 0.1, initial_normaliser: 200}
train:
  epochs: 15
  warmup_share: 0.333333333333  # 5 epochs
  batch_size: 16
  lr: 1e-3
  ema_warmup: false
decode:
  min_length_snippets: 0.001
  per_class: false
  sigma: 0.75
  voting_tiou: 0.9
  max_detections: 100
  caps_per_snippets: null
evaluate: {tiou: "0.5:0.95:0.05"}
released: {stride_frames: 16, window_frames: 16, fps: 15}  # TSP features; I3D's are at 25 fps
