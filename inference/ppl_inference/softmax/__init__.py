"""Vectors whose softmax fits a table of counts: P(word | input) ~ exp(input . output[word] + bias[word]).

There are two objectives with the same maximum. The `exact` softmax is a dense product for each batch of inputs.
Noise-contrastive estimation, in `nce`, costs the same however large the vocabulary.
`kernel` is the exact softmax with its gradient written out.
"""
