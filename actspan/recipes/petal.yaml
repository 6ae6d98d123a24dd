base: actionformer
method: petal
