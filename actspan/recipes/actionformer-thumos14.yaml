# ActionFormer's published settings for THUMOS14 with I3D features.
method: actionformer
data: {train: validation, validation: null, test: test}
model: {width: 512, levels: 6, window: 19}
augment: {crop_snippets: 2304}
loss: {regression: diou, lambda_regression: 1, initial_normaliser: 100}
train:
  epochs: 35
  warmup_share: 0.142857142857  # 5 epochs
  batch_size: 2
  lr: 1e-4
  ema_warmup: false
decode: {sigma: 0.5, max_detections: 200, caps_per_snippets: null}
evaluate: {tiou: "0.3:0.7"}
released:
  stride_frames: 4
  window_frames: 16
  classes:
    [BaseballPitch, BasketballDunk, Billiards, CleanAndJerk, CliffDiving, CricketBowling, CricketShot,
     Diving, FrisbeeCatch, GolfSwing, HammerThrow, HighJump, JavelinThrow, LongJump, PoleVault, Shotput,
     SoccerPenalty, TennisSwing, ThrowDiscus, VolleyballSpiking]
