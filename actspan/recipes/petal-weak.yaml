base: actionformer
method: petal-weak
smil: {base: smil}
pmil: {base: pmil}
decode: {sigma: 0.5, voting_tiou: null}
evaluate: {tiou: "0.1:0.7"}
