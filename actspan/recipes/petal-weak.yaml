base: actionformer
method: petal-weak
smil: {base: smil}
pmil: {base: pmil}
evaluate: {tiou: "0.1:0.7"}
