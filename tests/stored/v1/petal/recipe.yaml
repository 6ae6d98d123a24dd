seed: 0
data:
  train: train
  validation: val
  test: test
  min_train_snippets: 1
evaluate:
  protocol: standard
  tiou: 0.3:0.7
  class_scores: null
  choose_decoding: false
released:
  classes: null
  stride_frames: null
  window_frames: null
  fps: null
method: petal
model:
  width: 4
  heads: 4
  levels: 2
  window: 19
  global_top_level: false
  head_convolutions: 3
  drop_path: 0.1
  standardise: true
  resize_to: null
  position_encoding: false
  class_agnostic: false
  subjects: 6
  subject_depth: 1
  subject_width: 4
augment:
  crop_snippets: 65
  min_crop_ratio: 0.9
loss:
  regression: diou
  lambda_regression: 1.0
  label_smoothing: 0.0
  initial_normaliser: 100.0
decode:
  min_score: 0.001
  candidates_per_level: 2000
  min_length_snippets: 0.05
  sigma: 0.3
  per_class: true
  voting_tiou: 0.5
  max_detections: 200
  caps_per_snippets: 65
train:
  epochs: 700
  max_steps: 6
  batch_size: 2
  lr: 0.001
  schedule: cosine
  warmup_share: 0.14285714285714285
  optimiser: adamw
  weight_decay: 0.05
  clip_norm: 1.0
  ema_decay: 0.999
  ema_warmup: true
  validations: 8
  precision: fp32
  accumulation: 1
  zero_stage: null
  checkpoint_every: 3
