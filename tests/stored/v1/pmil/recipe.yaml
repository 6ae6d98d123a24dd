seed: 0
data:
  train: train
  validation: val
  test: test
  min_train_snippets: 1
evaluate:
  protocol: standard
  tiou: 0.1:0.7
  class_scores: null
  choose_decoding: true
released:
  classes: null
  stride_frames: null
  window_frames: null
  fps: null
smil:
  method: smil
  model:
    network: co2
    width: 4
    attention_width: 4
    dropout: 0.7
    attention_dropout: 0.5
    smoothing_snippets: 1
    standardise: true
  augment:
    sampled_snippets: 44
    paired_share: 0.6
  loss:
    top_k_divisor: 7.0
    lambda_sparsity: 0.14
    lambda_mutual: 1.0
    lambda_guide: 0.8
    lambda_coactivity: 1.0
  decode:
    class_threshold: 0.2
    video_score_weight: 0.2
    sigma: 0.3
    relative_attention: true
  train:
    epochs: 1000
    max_steps: null
    batch_size: 2
    lr: 0.00045
    schedule: cosine
    warmup_share: 0.05
    optimiser: adam
    weight_decay: 0.001
    clip_norm: null
    ema_decay: 0.999
    ema_warmup: true
    validations: 8
    precision: auto
    accumulation: 1
    zero_stage: null
    checkpoint_every: 200
proposals: []
start_from: null
method: pmil
model:
  features: contrast
  width: 4
  dropout: 0.5
  standardise: true
augment:
  background_proposals: true
  max_proposals: 1000
loss:
  top_k_divisor: 8.0
  lambda_base: 2.0
  lambda_comp: 20.0
  lambda_irc: 2.0
  instance_threshold: 0.8
  ramp_share: 0.15
decode:
  class_threshold: 0.2
  video_score_weight: 0.2
  sigma: 0.3
  scorer: pmil
  fuse: true
train:
  epochs: 1000
  max_steps: 6
  batch_size: 2
  lr: 0.00045
  schedule: cosine
  warmup_share: 0.05
  optimiser: adam
  weight_decay: 0.001
  clip_norm: null
  ema_decay: 0.999
  ema_warmup: true
  validations: 8
  precision: fp32
  accumulation: 1
  zero_stage: null
  checkpoint_every: 3
