# The paper runs this at a depth of 6.
model.subjects: [3, 4, 5, 6, 7, 8]
model.subject_depth: [6]
