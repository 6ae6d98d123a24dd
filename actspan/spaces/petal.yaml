model.subjects: {low: 1, high: 8}
model.subject_depth: {low: 1, high: 8}
