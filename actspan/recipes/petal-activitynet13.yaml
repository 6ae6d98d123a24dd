# PETAL's published settings. docs/methods.md gives the choices where its paper is silent or departs.
base: actionformer-activitynet13
method: petal
model: {subjects: 6, subject_depth: 8, subject_width: null, subject_dropout: 0, head_convolutions: 4}
augment: {min_crop_ratio: 0.9, max_speed_ratio: 1}
loss: {regression: giou}
