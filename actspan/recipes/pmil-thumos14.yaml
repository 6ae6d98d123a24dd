# P-MIL's published settings for THUMOS14 with I3D features.
method: pmil
smil: {base: smil-thumos14}
data: {train: validation, validation: null, test: test}
model: {width: null}
decode: {fuse: false}
loss: {lambda_comp: 20, lambda_irc: 2, ramp_share: 0.15}  # 30 epochs
train: {epochs: 200, batch_size: 10, lr: 5e-5, weight_decay: 1e-3}
evaluate: {protocol: thumos14-weak, tiou: "0.1:0.7"}
released:
  stride_frames: 16
  window_frames: 16
  fps: 25
  classes:
    [BaseballPitch, BasketballDunk, Billiards, CleanAndJerk, CliffDiving, CricketBowling, CricketShot,
     Diving, FrisbeeCatch, GolfSwing, HammerThrow, HighJump, JavelinThrow, LongJump, PoleVault, Shotput,
     SoccerPenalty, TennisSwing, ThrowDiscus, VolleyballSpiking]
