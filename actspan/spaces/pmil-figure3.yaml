# The figure's own ticks were not available to us. These surround the paper's choice of 20 and 2.
loss.lambda_comp: [5, 10, 20, 30, 40]
loss.lambda_irc: [0.5, 1, 2, 3, 4]
