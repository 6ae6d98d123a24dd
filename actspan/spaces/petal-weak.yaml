loss.lambda_comp: {low: 1, high: 80, log: true}
loss.lambda_irc: {low: 0.1, high: 16, log: true}
model.subjects: {low: 1, high: 8}
model.subject_depth: {low: 1, high: 8}
