method: pmil
smil: {base: smil}
model: {standardise: true}
train: {schedule: cosine, warmup_share: 0.05, ema_decay: 0.999}
evaluate: {tiou: "0.1:0.7", choose_decoding: true}
